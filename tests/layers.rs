//! The folders under `src/` are layers, and each may use only its own layer and those below it.

use std::{fs, path::Path};

/// From the bottom up.
const LAYERS: &[&[&str]] = &[
    &[
        "client", "clock", "config", "disk", "fixtures", "host", "names", "protocol", "tls",
    ],
    &["bookie", "cold", "metadata"],
    &["ledger"],
    &["managed_ledger"],
    &["auth", "broker", "cluster", "policy"],
    &["console", "functions", "sql", "websocket"],
    &["admin", "service"],
    &["cli", "embedded", "node"],
    &["simulation"],
];

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

/// The top-level modules that `source` names, for a file that is `depth` modules below the root.
fn modules_used(source: &str, depth: usize) -> Vec<String> {
    let code: String = source
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"))
        .flat_map(|line| [line, " "])
        .collect();
    let name = |path: &str| -> String {
        let letters = path.trim_start().chars();
        letters
            .take_while(|&c| c.is_alphanumeric() || c == '_')
            .collect()
    };
    let mut used = Vec::new();
    for root in ["crate::".to_owned(), "super::".repeat(depth)] {
        for path in code.split(&root).skip(1) {
            let Some(group) = path.strip_prefix('{') else {
                used.push(name(path));
                continue;
            };
            used.push(name(group));
            let mut nesting = 0;
            for (index, c) in group.char_indices() {
                match c {
                    '{' => nesting += 1,
                    '}' if nesting == 0 => break,
                    '}' => nesting -= 1,
                    ',' if nesting == 0 => used.push(name(&group[index + 1..])),
                    _ => {}
                }
            }
        }
    }
    used.retain(|module| layer_of(module).is_some());
    used
}

fn check(path: &Path, layer: usize, depth: usize, faults: &mut Vec<String>) {
    if path.is_dir() {
        for child in fs::read_dir(path).unwrap() {
            let child = child.unwrap().path();
            let depth = depth + usize::from(!child.ends_with("mod.rs"));
            check(&child, layer, depth, faults);
        }
    } else if path.extension().is_some_and(|ending| ending == "rs") {
        for module in modules_used(&fs::read_to_string(path).unwrap(), depth) {
            if layer_of(&module) > Some(layer) {
                faults.push(format!("{} uses {module}, above it", path.display()));
            }
        }
    }
}

#[test]
fn no_layer_uses_one_above_it() {
    let mut faults = Vec::new();
    for child in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let path = child.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        match layer_of(module) {
            Some(layer) => check(&path, layer, 1, &mut faults),
            None if ["lib", "main"].contains(&module) || module.starts_with('.') => {}
            None => faults.push(format!("{module} has no layer in {}", file!())),
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_spelling_of_a_path_is_noticed() {
    let source = "use crate::{\n bookie::{cli, node},\n ledger,\n};\n// crate::admin\n\
                  fn f() { crate::broker::g(); super::super::service::h(); super::names::i() }";
    assert_eq!(
        modules_used(source, 2),
        ["bookie", "ledger", "broker", "service"]
    );
}
