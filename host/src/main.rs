use std::process::ExitCode;

/// The MySQL driver allocates for every value, and this allocator does so fastest.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    rowferry::cli::main().await
}
