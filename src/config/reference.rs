//! Keeps `conf/standalone.conf` and the tables in `docs/configuration.md` equal to the declarations.

use std::{env, fs, path::Path};

use super::{
    Config, Sources, declarations,
    unsupported::{Off, UNSUPPORTED},
};

const REGENERATE: &str = "REGENERATE=1 cargo test --lib config::reference";
const MARKER: &str = "<!-- The rest of this page is generated from src/config. -->\n";

fn settings_file() -> String {
    let mut text =
        "# Every setting of Geminga, at its default: geminga --config conf/standalone.conf\n\
                    # An empty value also means the default. See docs/configuration.md.\n"
            .to_owned();
    for declared in declarations() {
        let (help, key, default) = (declared.help.concat(), declared.key, declared.default);
        text += &format!("\n#{help}\n{key}={default}\n");
    }
    text
}

fn tables() -> String {
    let mut text = "\n## Settings\n\n| Key | Default | Meaning |\n|---|---|---|\n".to_owned();
    for declared in declarations() {
        let help = declared.help.concat().replace('|', "\\|");
        text += &format!("| `{}` | {} |{help} |\n", declared.key, declared.default);
    }
    text += "\n## Settings that stop start-up when turned on\n\n\
             | Not supported | Keys | Accepted values |\n|---|---|---|\n";
    for row in UNSUPPORTED {
        let off = match row.off {
            Off::Empty => "empty".to_owned(),
            Off::Is(value) => format!("empty, {value}"),
            Off::NoLimit => "empty, 0 or less".to_owned(),
        };
        text += &format!(
            "| {} | `{}` | {off} |\n",
            row.feature,
            row.keys.join("`, `")
        );
    }
    text
}

/// Returns the file's path.
fn keep_current(name: &str, generate: impl Fn(&str) -> String) -> std::path::PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
    let present = fs::read_to_string(&path).unwrap();
    let wanted = generate(&present);
    if env::var_os("REGENERATE").is_some() {
        fs::write(&path, wanted).unwrap();
    } else {
        assert!(present == wanted, "{name} is stale. Run: {REGENERATE}");
    }
    path
}

#[test]
fn the_shipped_file_is_current_and_changes_nothing() {
    let path = keep_current("conf/standalone.conf", |_| settings_file());
    let sources = Sources {
        file: Some(&path),
        ..Sources::default()
    };
    let (config, warnings) = sources.load().unwrap();
    assert_eq!(format!("{config:?}"), format!("{:?}", Config::default()));
    assert_eq!(warnings, [""; 0]);
}

#[test]
fn the_reference_page_is_current() {
    keep_current("docs/configuration.md", |page| {
        let (prose, _) = page.split_once(MARKER).expect("the page has its marker");
        format!("{prose}{MARKER}{}", tables())
    });
}
