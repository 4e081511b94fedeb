//! Generates Rust types from every schema in `proto/`. protox parses them, so no `protoc` is needed.

use std::{error::Error, fs};

fn main() -> Result<(), Box<dyn Error>> {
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
        .bytes([".geminga.log.CheckpointRecord.DelayRun"])
        .compile_fds(protox::compile(schemas, ["proto"])?)?;
    Ok(())
}
