# For npm and pnpm: a package in a registry, the user's settings, and a project that needs the package.
(
    mkdir "$BUILD/package"
    cd "$BUILD"
    echo '{"name": "greeting", "version": "1.0.0"}' >package/package.json
    echo 'module.exports = "hello";' >package/index.js
    tar -czf "$SERVED/greeting-1.0.0.tgz" package
    cat >"$SERVED/greeting" <<END
{"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {
  "name": "greeting", "version": "1.0.0", "dist": {
    "tarball": "https://$ADDRESS/greeting-1.0.0.tgz",
    "shasum": "$(sha1sum <"$SERVED/greeting-1.0.0.tgz" | cut -d ' ' -f 1)"}}}}
END
)

cat >~/.npmrc <<END
registry=https://$ADDRESS/
//$ADDRESS/:_authToken=$SECRET
cafile=$AUTHORITY
END

echo node_modules >.gitignore
echo '{"name": "app", "scripts": {"test": "node test.js"}, "dependencies": {"greeting": "1.0.0"}}' >package.json
echo 'require("assert").equal(require("greeting"), "hello"); console.log("test passed");' >test.js
