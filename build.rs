//! Generates Rust types from every schema in `proto/`. protox parses them, so no `protoc` is needed.
//! Also tells the linker which functions to put side by side.

use std::{env, error::Error, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    generate_types()?;
    gather_startup_code()
}

/// The kernel maps code in large pieces. Scattered, the tenth of it that start-up runs would make most
/// of the binary resident. A name in a list that no longer exists does no harm.
fn gather_startup_code() -> Result<(), Box<dyn Error>> {
    const LISTS: [&str; 2] = ["link/startup.txt", "link/probe.txt"];
    LISTS
        .iter()
        .for_each(|list| println!("cargo:rerun-if-changed={list}"));
    // Not every linker takes such a script.
    let has_default_linker = env::var("TARGET")? == "x86_64-unknown-linux-gnu"
        && env::var_os("RUSTC_LINKER").is_none()
        && !env::var("CARGO_ENCODED_RUSTFLAGS")?.contains("link");
    if env::var("PROFILE")? != "release" || !has_default_linker {
        return Ok(());
    }
    let mut script = "SECTIONS { .text.first : {\n".to_owned();
    for list in LISTS {
        let sections = |name| format!(".text.{name}* .text.unlikely.{name}*\n");
        let sections: String = fs::read_to_string(list)?.lines().map(sections).collect();
        if !sections.is_empty() {
            script += &format!("*(\n{sections})\n");
        }
    }
    script += "} } INSERT BEFORE .text;\n";
    let path = Path::new(&env::var("OUT_DIR")?).join("startup.ld");
    fs::write(&path, script)?;
    println!("cargo:rustc-link-arg-bins=-T{}", path.display());
    Ok(())
}

fn generate_types() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let mut schemas = Vec::new();
    for file in fs::read_dir("proto")? {
        let path = file?.path();
        if path.extension().is_some_and(|ending| ending == "proto") {
            schemas.push(path);
        }
    }
    schemas.sort();
    prost_build::Config::new()
        .bytes([".geminga.log.CheckpointRecord.DelayRun", ".bookie_wire"])
        .compile_fds(protox::compile(schemas, ["proto"])?)?;
    Ok(())
}
