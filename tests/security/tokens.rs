use std::{
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{
    client::takes,
    keys::{now, openssl, secured},
    support::{Setup, geminga},
};

/// `arguments` are separated by spaces.
fn command(folder: &Path, arguments: &str) -> Command {
    let mut command = geminga();
    command
        .current_dir(folder)
        .env_remove("TOKEN")
        .arg("tokens");
    command.args(arguments.split(' '));
    command
}

/// What it printed, or its complaint.
fn outcome(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).trim_end().to_owned();
    match output.status.success() {
        true => Ok(text(&output.stdout)),
        false => Err(text(&output.stderr)),
    }
}

fn tokens(folder: &Path, arguments: &str) -> Result<String, String> {
    outcome(&mut command(folder, arguments))
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn a_secret_and_its_tokens_work_with_pulsars_options() {
    let setup = secured();
    let folder = &setup.scratch().to_owned();
    let (file, run) = (folder.join("secret"), |arguments: &str| {
        tokens(folder, arguments).unwrap()
    });
    fs::write(&file, [0; 99]).unwrap();
    run("create-secret-key --output secret");
    assert_eq!((fs::read(&file).unwrap().len(), mode(&file)), (32, 0o600));
    let token = run(&format!(
        "create -sk file://{} -s root -e 2h -hs kid=k",
        file.display()
    ));
    assert!(takes(
        &setup.set("tokenSecretKey", file.display()).start(),
        &token
    ));

    let scratch = Setup::default();
    let folder = scratch.scratch();
    let run = |arguments: &str| tokens(folder, arguments).unwrap();
    let shown = run(&format!("show {token}"));
    let (header, claims) = shown.split_once("\n---\n").unwrap();
    let [header, claims] = [header, claims].map(|it| it.parse::<Value>().unwrap());
    assert_eq!(header, json!({"alg": "HS256", "kid": "k"}));
    assert!((7000.0..=7200.0).contains(&(claims["exp"].as_f64().unwrap() - now())));
    fs::write(folder.join("token"), format!("{token}\n")).unwrap();
    let input = File::open(folder.join("token")).unwrap();
    assert_eq!(run("show -f token"), shown);
    assert_eq!(
        outcome(command(folder, "show -i").stdin(input)).unwrap(),
        shown
    );
    assert_eq!(
        outcome(command(folder, "show").env("TOKEN", &token)).unwrap(),
        shown
    );

    let secret = run("create-secret-key -a HS512 --base64");
    assert_eq!(STANDARD.decode(&secret).unwrap().len(), 64);
    assert_ne!(secret, run("create-secret-key -a HS512 --base64"));
    let key = format!("--secret-key data:;base64,{secret}");
    let own = run(&format!("create {key} --subject app"));
    assert!(run(&format!("show {own}")).contains("HS512"));
    assert_eq!(run(&format!("validate {key} {own}")), r#"{"sub":"app"}"#);
    let expired = run(&format!("create {key} -s app -e 0"));
    for (arguments, complaint) in [
        (
            format!("validate {key} {token}"),
            "signature does not match",
        ),
        (format!("validate {key} {expired}"), "expired"),
        (format!("validate {key}"), "give the token"),
        (format!("create {key} -s app -e 1x"), "a whole number"),
        (
            format!("create {key} -pk token -s app"),
            "cannot be used with",
        ),
        ("create -s app".into(), "--secret-key"),
        ("create -s app -sk data:,short".into(), "at least 32 bytes"),
        ("create -s app -pk token".into(), "PKCS #8"),
        ("create-secret-key -a RS256".into(), "HS256"),
        (
            "create-secret-key -o absent/key".into(),
            "cannot write absent/key",
        ),
        ("show a.b".into(), "malformed"),
    ] {
        let told = tokens(folder, &arguments).unwrap_err();
        assert!(
            told.contains(complaint) && !told.contains(&secret),
            "{arguments}: {told}"
        );
    }
    assert!(run("--help").contains("create-key-pair"));
}

#[test]
fn key_pairs_are_in_pulsars_encodings_and_sign_tokens_that_the_broker_takes() {
    for algorithm in ["RS256", "ES256", "ES384"] {
        let setup = secured().set("tokenSecretKey", "");
        let folder = setup.scratch();
        let run = |arguments: &str| tokens(folder, &format!("{arguments} -a {algorithm}")).unwrap();
        run("create-key-pair --output-private-key private --output-public-key public");
        assert_eq!(
            ["private", "public"].map(|it| mode(&folder.join(it))),
            [0o600; 2]
        );
        openssl(
            folder,
            "pkcs8 -inform DER -nocrypt -in private -out private.pem",
        );
        let public = openssl(folder, "pkey -in private.pem -pubout -outform DER");
        assert_eq!(fs::read(folder.join("public")).unwrap(), public);
        let made = ["private", "private.pem"].map(|key| run(&format!("create -pk {key} -s root")));
        assert!(run(&format!("validate -pk=public {}", made[0])).contains("root"));
        let public = folder.join("public");
        let setup = setup.set("tokenPublicKey", public.display());
        let broker = setup.set("tokenPublicAlg", algorithm).start();
        assert!(made.iter().all(|token| takes(&broker, token)));
    }
}

#[test]
fn an_elliptic_key_signs_without_its_public_key_as_java_writes_it() {
    let setup = Setup::default();
    let folder = setup.scratch();
    for (curve, algorithm, other) in [("P-256", "ES256", "ES384"), ("P-384", "ES384", "ES256")] {
        for step in [
            &*format!("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:{curve} -out whole"),
            "pkey -in whole -pubout -out public",
            "ec -in whole -no_public -out bare",
            "pkcs8 -topk8 -nocrypt -in bare -outform DER -out private",
        ] {
            openssl(folder, step);
        }
        assert!(fs::read(folder.join("private")).unwrap().len() <= 80);
        let create = |with: &str| tokens(folder, &format!("create -pk private -s app -a {with}"));
        let token = create(algorithm).unwrap();
        let claims = tokens(
            folder,
            &format!("validate -pk public -a {algorithm} {token}"),
        );
        assert_eq!(claims.unwrap(), r#"{"sub":"app"}"#);
        assert!(create(other).unwrap_err().contains("no key for"));
    }
}
