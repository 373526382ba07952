# For pip and uv: a wheel in a simple index, the user's settings, and a project that needs the wheel.
(
    mkdir -p "$SERVED/simple/greeting" "$BUILD/greeting-1.0.0.dist-info"
    cd "$BUILD"
    info=greeting-1.0.0.dist-info
    wheel=greeting-1.0.0-py3-none-any.whl
    echo 'TEXT = "hello"' >greeting.py
    printf 'Metadata-Version: 2.1\nName: greeting\nVersion: 1.0.0\n' >$info/METADATA
    printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >$info/WHEEL
    printf '%s,,\n' greeting.py $info/METADATA $info/WHEEL $info/RECORD >$info/RECORD
    python3 -m zipfile -c "$SERVED/$wheel" greeting.py $info
    echo "<!DOCTYPE html><a href=\"/$wheel\">$wheel</a>" >"$SERVED/simple/greeting/index.html"
)

index=https://developer:$SECRET@$ADDRESS/simple/
mkdir -p ~/.config/"$TOOL"
if [ "$TOOL" = pip ]; then
    printf '[global]\nindex-url = %s\ncert = %s\n' "$index" "$AUTHORITY" >~/.config/pip/pip.conf
    echo greeting==1.0.0 >requirements.txt
else
    printf '[[index]]\nurl = "%s"\ndefault = true\n' "$index" >~/.config/uv/uv.toml
    cat >pyproject.toml <<END
[project]
name = "app"
version = "0.1.0"
requires-python = ">=3.9"
dependencies = ["greeting==1.0.0"]
END
fi

printf '.venv\n__pycache__\n' >.gitignore
printf 'import greeting\n\nassert greeting.TEXT == "hello"\nprint("test passed")\n' >test.py
