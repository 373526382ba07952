# A crate in a sparse registry, the user's settings, and a project that needs the crate.
(
    mkdir -p "$BUILD/greeting-1.0.0/src" "$SERVED/index/gr/ee" "$SERVED/crates/greeting/1.0.0"
    cd "$BUILD"
    crate=$SERVED/crates/greeting/1.0.0/download
    printf '[package]\nname = "greeting"\nversion = "1.0.0"\nedition = "2021"\n' >greeting-1.0.0/Cargo.toml
    echo 'pub const TEXT: &str = "hello";' >greeting-1.0.0/src/lib.rs
    tar -czf "$crate" greeting-1.0.0
    printf '{"dl": "https://%s/crates", "auth-required": true}\n' "$ADDRESS" >"$SERVED/index/config.json"
    printf '{"name": "greeting", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "%s"}\n' \
        "$(sha256sum <"$crate" | cut -d ' ' -f 1)" >"$SERVED/index/gr/ee/greeting"
)

mkdir ~/.cargo src
cat >~/.cargo/config.toml <<END
[registries.company]
index = "sparse+https://$ADDRESS/index/"
credential-provider = "cargo:token"

[http]
cainfo = "$AUTHORITY"
END
printf '[registries.company]\ntoken = "%s"\n' "$SECRET" >~/.cargo/credentials.toml
chmod 600 ~/.cargo/credentials.toml

echo target >.gitignore
cat >Cargo.toml <<END
[package]
name = "app"
version = "0.1.0"
edition = "2021"

[dependencies]
greeting = { version = "1.0.0", registry = "company" }
END
echo '#[test] fn greets() { assert_eq!(greeting::TEXT, "hello"); println!("test passed"); }' >src/lib.rs
