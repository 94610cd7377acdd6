//! Prints the rows a second that an email guest handles on one core, with the copies in and out and the
//! host's checks, and a digest of its output: `guest-speed GUEST.wasm`

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use rowferry::batch::{BatchBuilder, BatchSize};
use rowferry::guest::{Guest, GuestLimits, MAX_BATCH_ROWS, Transformer};
use rowferry::schema::{Column, Engine, Table, Type};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("name a guest")?;
    let columns = vec![Column::new("email", Type::Text { limit: Some(80) }, ""), Column::new("age", Type::INT32, "")];
    let mut rows = BatchBuilder::new(&columns, BatchSize { rows: MAX_BATCH_ROWS, bytes: usize::MAX });
    for row in 0..MAX_BATCH_ROWS as i64 {
        let scattered = row * 2_654_435_761 % 1_000_003;
        let email = format!("{}{scattered}@Example.com", ["Customer.", "Ann", "B.Lee_"][scattered as usize % 3]);
        rows.push_row(|place, _, values| {
            if place == 0 {
                values.push_bytes(email.as_bytes())
            } else {
                values.push_int(10 + scattered % 70)
            }
            Some(())
        });
    }
    let batch = rows.take().ok_or("no rows")?;
    let (table, limits) =
        (Table { columns, ..Table::default() }, GuestLimits { memory: 256 << 20, timeout: Duration::from_secs(10) });
    let transformer =
        Transformer::declare(&path, Guest::load(path.as_ref())?, "{}".into(), Engine::MySql, &table, limits)?;

    let (output, mut digest) = (transformer.apply(&batch, &[true, false])?, DefaultHasher::new());
    format!(
        "{:?} {:?}",
        output.sources.map(|sources| sources.values().to_vec()),
        output.columns[0].cells().collect::<Vec<_>>()
    )
    .hash(&mut digest);
    let (started, mut batches) = (Instant::now(), 0);
    while started.elapsed() < Duration::from_secs(2) {
        transformer.apply(&batch, &[true, false])?;
        batches += 1;
    }
    println!("{:.0} {:x}", (batches * batch.rows) as f64 / started.elapsed().as_secs_f64(), digest.finish());
    Ok(())
}
