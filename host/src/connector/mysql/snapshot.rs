//! One snapshot on several connections.
//!
//! MySQL cannot share a snapshot, and locking tables while each reader takes its own can make the
//! application's transactions fail as deadlocks. So the readers take theirs without a lock, and are kept
//! only if the server shows that nothing committed in between. Otherwise one reader does it all.

use futures_util::future::try_join_all;

use super::MySql;
use crate::connector::sql::{Pool, Session, TextRow};
use crate::error::Result;

const BEGIN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
const ATTEMPTS: usize = 20;

pub async fn open(mysql: &MySql, pool: &Pool, readers: usize) -> Result<Vec<Box<dyn Session>>> {
    let mut sessions =
        try_join_all((0..if mysql.logs_every_commit { readers } else { 1 }).map(|_| pool.detach())).await?;
    if sessions.len() > 1 {
        for _ in 0..ATTEMPTS {
            if if mysql.mariadb {
                at_one_position(&mut sessions).await?
            } else {
                between_commits(&mut sessions).await?
            } {
                return Ok(sessions);
            }
        }
        tracing::info!("the source never paused between commits, so it is read over one connection");
    }
    for spare in sessions.split_off(1) {
        spare.close().await;
    }
    sessions[0].execute(BEGIN).await?;
    Ok(sessions)
}

fn values(rows: &[TextRow]) -> Vec<String> {
    rows.iter().map(|row| row.text(1).to_owned()).collect()
}

/// MariaDB tells each snapshot its place in the binlog.
async fn at_one_position(sessions: &mut [Box<dyn Session>]) -> Result<bool> {
    let begin = format!("{BEGIN}; SHOW STATUS LIKE 'binlog\\_snapshot\\_%'");
    let positions = try_join_all(sessions.iter_mut().map(|session| session.query(&begin))).await?;
    Ok(positions.iter().all(|position| position.len() == 2 && values(position) == values(&positions[0])))
}

/// A MySQL commit takes a GTID (or counts as anonymous), is counted as a use of the binlog cache,
/// becomes visible, and gives the GTID up, in that order. So if none is under way after the count is
/// read, and the count is the same after the snapshots, none became visible between them.
async fn between_commits(sessions: &mut [Box<dyn Session>]) -> Result<bool> {
    const COUNT: &str = "SHOW GLOBAL STATUS LIKE 'Binlog%cache\\_use'";
    const UNDER_WAY: &str =
        "SHOW GLOBAL STATUS LIKE 'Ongoing\\_anonymous\\_transaction\\_count'; SELECT '', length(@@global.gtid_owned)";
    let before = values(&sessions[0].query(&format!("{COUNT}; {UNDER_WAY}")).await?);
    try_join_all(sessions.iter_mut().map(|session| session.execute(BEGIN))).await?;
    let after = values(&sessions[0].query(COUNT).await?);
    Ok(before.len() == 4 && before[..2] == after && before[2..] == ["0", "0"])
}
