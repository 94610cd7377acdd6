//! A scratch database, read as the server's own text and through none of rowferry's code.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex};

use mysql_async::prelude::Queryable;
use rusqlite::types::ValueRef;
use sqlx::{AssertSqlSafe, Connection, Row};
use tokio::runtime::Runtime;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    MySql,
    MariaDb,
    Postgres,
    Sqlite,
}

impl Engine {
    pub fn server(self) -> String {
        let variable = format!("ROWFERRY_TEST_{self:?}").to_uppercase();
        std::env::var(&variable)
            .unwrap_or_else(|_| panic!("{variable} is not set: run tests/run, or tests/with-servers cargo test"))
    }

    pub fn is_mysql(self) -> bool {
        matches!(self, Self::MySql | Self::MariaDb)
    }
}

enum Link {
    MySql(mysql_async::Conn),
    Postgres(sqlx::PgConnection),
    Sqlite(rusqlite::Connection),
}

type Rows = Vec<Vec<Option<String>>>;

impl Link {
    fn open(engine: Engine, url: &str) -> Self {
        let mut link = match engine {
            Engine::Sqlite => Self::Sqlite(rusqlite::Connection::open(url.strip_prefix("sqlite://").unwrap()).unwrap()),
            Engine::Postgres => Self::Postgres(
                RUNTIME.block_on(sqlx::PgConnection::connect(&format!("{url}?sslmode=disable"))).unwrap(),
            ),
            _ => Self::MySql(
                RUNTIME.block_on(mysql_async::Conn::from_url(format!("{url}?prefer_socket=false"))).unwrap(),
            ),
        };
        // Tests write "names" and 'text' the standard way on every engine.
        let settings = match engine {
            Engine::Sqlite => "PRAGMA busy_timeout = 60000",
            Engine::Postgres => "SET client_min_messages = error",
            _ => {
                "SET NAMES utf8mb4, autocommit = 1, time_zone = '+00:00', sql_mode = 'ANSI_QUOTES,STRICT_ALL_TABLES,ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO'"
            }
        };
        link.run(settings).unwrap();
        link
    }

    fn run(&mut self, sql: &str) -> Result<Rows, Box<dyn std::error::Error>> {
        match self {
            Self::MySql(connection) => RUNTIME.block_on(async {
                let (mut results, mut rows) = (connection.query_iter(sql).await?, Vec::new());
                let text = |value: Option<Vec<u8>>| value.map(String::from_utf8_lossy_owned);
                while !results.is_empty() {
                    results
                        .for_each(|row| {
                            rows.push(
                                row.unwrap().into_iter().map(|value| text(mysql_async::from_value(value))).collect(),
                            )
                        })
                        .await?;
                }
                results.drop_result().await?;
                Ok(rows)
            }),
            Self::Postgres(connection) => {
                let rows = RUNTIME.block_on(sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(connection))?;
                Ok(rows.iter().map(|row| (0..row.len()).map(|place| row.get_unchecked(place)).collect()).collect())
            }
            Self::Sqlite(connection) if !sql.starts_with("SELECT") => {
                Ok(connection.execute_batch(sql).map(|()| Vec::new())?)
            }
            Self::Sqlite(connection) => {
                let mut statement = connection.prepare(sql)?;

                let text = |value: ValueRef<'_>| match value {
                    ValueRef::Null => None,
                    ValueRef::Integer(value) => Some(value.to_string()),
                    ValueRef::Real(value) => Some(format!("{value:?}")),
                    ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
                };
                let rows = statement.query_map([], |row| {
                    Ok((0..row.as_ref().column_count()).map(|place| text(row.get_ref_unwrap(place))).collect())
                })?;
                Ok(rows.collect::<Result<_, _>>()?)
            }
        }
    }
}

pub struct Db {
    pub engine: Engine,
    pub name: String,
    pub url: String,
    server: String,
    link: Mutex<Option<Link>>,
    /// Whether dropping this drops the database.
    owned: bool,
}

impl Db {
    pub fn create(engine: Engine, folder: &Path) -> Self {
        Self::create_on(engine, if engine == Engine::Sqlite { folder.display().to_string() } else { engine.server() })
    }

    /// For SQLite, the server is a folder.
    pub fn create_on(engine: Engine, server: String) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test_{}_{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let url = match engine {
            Engine::Sqlite => format!("sqlite://{server}/{name}.db"),
            _ => format!("{server}/{name}"),
        };
        let db = Self { engine, name, url, server, link: Mutex::new(None), owned: true };
        db.administer(&format!(
            "CREATE DATABASE {}{}",
            db.name,
            if engine.is_mysql() { " CHARACTER SET utf8mb4" } else { "" }
        ));
        db
    }

    /// Another connection to the same database.
    pub fn again(&self) -> Self {
        self.at(&self.url)
    }

    /// The same through another URL, such as another user's.
    pub fn at(&self, url: &str) -> Self {
        Self {
            engine: self.engine,
            name: self.name.clone(),
            url: url.to_owned(),
            server: self.server.clone(),
            link: Mutex::new(None),
            owned: false,
        }
    }

    /// Closes the connection, so that the next statement opens another.
    pub fn reconnect(&self) {
        let _in_runtime = RUNTIME.enter();
        self.link.lock().unwrap_or_else(std::sync::PoisonError::into_inner).take();
    }

    /// Runs a statement on the server, outside this database.
    pub fn administer(&self, sql: &str) {
        if self.engine != Engine::Sqlite {
            let home = if self.engine.is_mysql() { "mysql" } else { "postgres" };
            Link::open(self.engine, &format!("{}/{home}", self.server)).run(sql).unwrap();
        }
    }

    pub fn try_rows(&self, sql: &str) -> Result<Vec<String>, String> {
        let mut link = self.link.lock().unwrap();
        let rows = link
            .get_or_insert_with(|| Link::open(self.engine, &self.url))
            .run(sql)
            .map_err(|error| error.to_string())?;
        Ok(rows
            .iter()
            .map(|row| row.iter().map(|value| value.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
            .collect())
    }

    /// Each row as its values with `|` between them.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        match self.try_rows(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{:?}: {error}: {sql:.300}", self.engine),
        }
    }

    #[track_caller]
    pub fn exec(&self, sql: &str) {
        self.rows(sql);
    }

    #[track_caller]
    pub fn number(&self, sql: &str) -> u64 {
        self.rows(sql)[0].parse().unwrap()
    }

    /// A table's rows, sorted.
    #[track_caller]
    pub fn all(&self, table: &str) -> Vec<String> {
        let mut rows = self.rows(&format!("SELECT * FROM {table}"));
        rows.sort();
        rows
    }

    /// The names of all tables, rowferry's own included.
    pub fn tables(&self) -> Vec<String> {
        let mut names = self.rows(match self.engine {
            Engine::Sqlite => "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'",
            Engine::Postgres => "SELECT tablename FROM pg_tables WHERE schemaname = 'public'",
            _ => "SELECT table_name FROM information_schema.tables WHERE table_schema = database() AND table_type = 'BASE TABLE'",
        });
        names.sort();
        names
    }

    /// Each column's name and type.
    pub fn columns(&self, table: &str) -> Vec<String> {
        self.rows(&match self.engine {
            Engine::Sqlite => format!("SELECT name || ' ' || type FROM pragma_table_info('{table}')"),
            Engine::Postgres => format!(
                "SELECT attname || ' ' || format_type(atttypid, atttypmod) FROM pg_attribute
                 WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
            ),
            _ => format!(
                "SELECT concat(column_name, ' ', column_type) FROM information_schema.columns
                 WHERE table_schema = database() AND table_name = '{table}' ORDER BY ordinal_position"
            ),
        })
    }
}

impl Drop for Db {
    fn drop(&mut self) {
        self.reconnect();
        if self.owned && !std::thread::panicking() {
            if self.engine == Engine::Postgres {
                self.administer(&format!("SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots WHERE database = '{}' AND active", self.name));
            }
            let force = if self.engine == Engine::Postgres { " WITH (FORCE)" } else { "" };
            self.administer(&format!("DROP DATABASE IF EXISTS {}{force}", self.name));
        }
    }
}
