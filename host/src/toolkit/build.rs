//! Running a language's own tools.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::Language;
use crate::error::{Error, Result, file_error};
use crate::guest::Guest;

/// The built guest, in its project's folder.
pub const OUTPUT: &str = "guest.wasm";
/// Tools write here, so that a running pipeline never sees half a file, or one that does not load.
const DRAFT: &str = "target/draft.wasm";
const RUST_TARGET: &str = "wasm32-unknown-unknown";

pub fn build(dir: &Path) -> Result<PathBuf> {
    let (language, draft, output) = (Language::of_project(dir)?, dir.join(DRAFT), dir.join(OUTPUT));
    std::fs::create_dir_all(dir.join("target")).map_err(file_error(dir))?;
    match language {
        Language::Rust => rust(dir)?,
        Language::Python => {
            let arguments = ["-d", "sdk/wit", "-w", "guest", "componentize", "rowferry_guest.exports", "-o", DRAFT];
            run(
                tool(dir, "componentize-py", arguments).env("PYTHONDONTWRITEBYTECODE", "1"),
                "pip install componentize-py==0.26.0",
            )?;
        }
        Language::JavaScript => {
            const NODE: &str = "install Node.js 26 or later, from nodejs.org";
            if !dir.join("node_modules/.bin/jco").exists() {
                run(&mut tool(dir, "npm", ["install", "--no-audit", "--no-fund"]), NODE)?;
            }
            let arguments = [
                "jco",
                "componentize",
                "guest.js",
                "--bundle",
                "--wit",
                "sdk/wit",
                "--out",
                DRAFT,
                "--disable",
                "http",
                "fetch-event",
            ];
            run(tool(dir, "npx", ["--no", "--"]).args(arguments), NODE)?;
        }
        Language::Go => {
            let mut go =
                tool(dir, "go", ["build", "-buildmode=c-shared", "-buildvcs=false", "-ldflags=-s", "-o", DRAFT]);
            run(go.envs([("GOOS", "wasip1"), ("GOARCH", "wasm")]), "install Go 1.27 or later, from go.dev")?;
        }
        Language::C => c(dir)?,
    }
    // This also leaves the compiled guest in the cache.
    Guest::load(&draft)?;
    std::fs::rename(&draft, &output).map_err(file_error(&output))?;
    Ok(output)
}

fn tool<'a>(dir: &Path, program: impl AsRef<OsStr>, arguments: impl IntoIterator<Item = &'a str>) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(dir).stdin(Stdio::null()).stdout(std::io::stderr()).stderr(Stdio::inherit());
    command
}

/// Returns what the tool printed, if its output is piped.
fn run(command: &mut Command, how_to_get: &str) -> Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    match command.output() {
        Ok(output) if output.status.success() => Ok(String::from_utf8_lossy_owned(output.stdout)),
        Ok(output) => Err(Error::failed(format!("{name} failed ({}); its own words are above", output.status))),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            Err(Error::failed(format!("{name} is not installed, or not on PATH")).advise(how_to_get))
        }
        Err(error) => Err(Error::failed(format!("{name} did not start: {error}"))),
    }
}

fn rust(dir: &Path) -> Result<()> {
    const RUST: &str = "install Rust, from rustup.rs";
    let libraries =
        run(tool(dir, "rustc", ["--print", "target-libdir", "--target", RUST_TARGET]).stdout(Stdio::piped()), RUST)?;
    if !Path::new(libraries.trim()).is_dir() {
        return Err(Error::failed(format!("Rust's {RUST_TARGET} target is not installed"))
            .advise(format!("rustup target add {RUST_TARGET}")));
    }
    let arguments = ["build", "--release", "--target", RUST_TARGET, "--message-format", "json-render-diagnostics"];
    let messages = run(tool(dir, "cargo", arguments).stdout(Stdio::piped()), RUST)?;
    let artifact =
        |line: &str| Some(serde_json::from_str::<serde_json::Value>(line).ok()?["filenames"][0].as_str()?.to_owned());
    let built = messages.lines().rev().filter_map(artifact).find(|path| path.ends_with(".wasm"));
    let built = built.ok_or_else(|| {
        Error::failed("cargo built no .wasm file").advise("Cargo.toml needs crate-type = [\"cdylib\"] under [lib]")
    })?;
    std::fs::copy(&built, dir.join(DRAFT)).map(drop).map_err(file_error(Path::new(&built)))
}

fn c(dir: &Path) -> Result<()> {
    const C: &str =
        "pip install ziglang, or on Debian: apt install clang-22 lld-22 wasi-libc libclang-rt-22-dev-wasm32";
    let is_on_path = |name: &&str| {
        std::env::var_os("PATH")
            .is_some_and(|path| std::env::split_paths(&path).any(|folder| folder.join(name).is_file()))
    };
    let mut compiler = match ["zig", "python-zig", "clang-22", "clang"].into_iter().find(is_on_path) {
        Some(zig) if zig.ends_with("zig") => tool(dir, zig, ["cc"]),
        Some(clang) if Path::new("/usr/lib/wasm32-wasi").is_dir() => tool(dir, clang, ["--sysroot=/usr"]),
        _ => return Err(Error::failed("no C compiler for WebAssembly is installed").advise(C)),
    };
    let files = dir.read_dir().map_err(file_error(dir))?.flatten().map(|entry| Path::new(".").join(entry.file_name()));
    compiler.args([
        "--target=wasm32-wasi",
        "-mexec-model=reactor",
        "-std=gnu23",
        "-O2",
        "-Wall",
        "-s",
        "-o",
        DRAFT,
        "sdk/rowferry_guest.c",
    ]);
    run(compiler.args(files.filter(|path| path.extension() == Some("c".as_ref()))), C).map(drop)
}
