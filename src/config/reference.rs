//! Keeps `conf/standalone.conf` and the tables in `docs/configuration.md` equal to the declarations.

use std::path::Path;

use super::{
    Config, Loaded, Sources, grouped,
    unsupported::{OVERRIDDEN, Off, PULSAR_PACKAGE, UNSUPPORTED},
};
use crate::fixtures::keep_current;

const MARKER: &str = "<!-- The rest of this page is generated from src/config. -->\n";

fn settings_file() -> String {
    let mut text =
        "# Every setting of Geminga, at its default: geminga --config conf/standalone.conf\n\
                    # An empty value also means the default. See docs/configuration.md.\n"
            .to_owned();
    for (group, declared) in grouped() {
        text.extend(group.map(|group| format!("\n### {group}\n")));
        let (help, key, default) = (declared.help.concat(), declared.key, declared.default);
        let live = if declared.is_live { " Live." } else { "" };
        text += &format!("\n#{help}{live}\n{key}={default}\n");
    }
    text
}

fn tables() -> String {
    let mut text = "\n## Settings\n".to_owned();
    for (group, declared) in grouped() {
        let head = "| Key | Default | Live | Meaning |\n|---|---|---|---|";
        text.extend(group.map(|group| format!("\n### {group}\n\n{head}\n")));
        let (key, default) = (declared.key, declared.default);
        let help = declared.help.concat().replace('|', "\\|");
        let live = if declared.is_live { "yes" } else { "" };
        text += &format!("| `{key}` | {default} | {live} |{help} |\n");
    }
    text += "\n## Values that are overridden\n\n| Value | Instead |\n|---|---|\n";
    for (key, value, instead) in OVERRIDDEN {
        text += &format!("| `{key}={value}` | {instead} |\n");
    }
    text += "\n## Settings that stop start-up when turned on\n\n\
             | Not supported | Keys | Accepted values |\n|---|---|---|\n";
    for row in UNSUPPORTED {
        let off = match row.off {
            Off::Empty | Off::NoSecret => "empty".to_owned(),
            Off::Among(values) => format!("empty, `{}`", values.join("`, `")),
            Off::NoLimit => "empty, 0 or less".to_owned(),
            Off::BuiltIn => format!("empty, `{PULSAR_PACKAGE}*`"),
        };
        let (feature, keys) = (row.feature, row.keys.join("`, `"));
        text += &format!("| {feature} | `{keys}` | {off} |\n");
    }
    text
}

#[test]
fn the_shipped_file_is_current_and_changes_nothing() {
    let path = keep_current("conf/standalone.conf", |_| settings_file());
    let sources = Sources {
        file: Some(&path),
        ..Sources::default()
    };
    let Loaded {
        config, warnings, ..
    } = sources.load().unwrap();
    assert_eq!(format!("{config:?}"), format!("{:?}", Config::default()));
    assert_eq!(warnings, [""; 0]);
}

#[test]
fn the_file_for_clusters_loads_without_a_warning() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("conf/broker.conf");
    let loaded = Sources {
        file: Some(&path),
        ..Sources::default()
    }
    .load()
    .unwrap();
    assert!(loaded.warnings.is_empty() && loaded.config.metadata_store().is_some());
}

#[test]
fn the_reference_page_is_current() {
    keep_current("docs/configuration.md", |page| {
        let (prose, _) = page.split_once(MARKER).expect("the page has its marker");
        format!("{prose}{MARKER}{}", tables())
    });
}
