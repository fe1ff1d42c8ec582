# shellcheck shell=sh disable=SC2154
# Sourced by ops/demo, ops/test and .ci/run, which set $root to the checkout.

is_supported() {
    "$1" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' 2>/dev/null
}

find_python() {
    for candidate in python3 python python3.14 python3.13 python3.12 python3.11; do
        if is_supported "$candidate"; then
            echo "$candidate"
            return
        fi
    done
    echo "Faceleaf needs Python 3.11 to 3.14 on the PATH; found: $(python3 --version 2>/dev/null || echo none)." >&2
    return 1
}

# use_venv [EXTRAS]: make .venv hold this checkout with these extras, and put its programs on the PATH.
use_venv() {
    venv=$root/.venv
    # A copy of the pyproject.toml that was installed, written last so that an interrupted install is run again.
    installed=$venv/installed${1:+-$1}.toml

    # A venv holds absolute paths, so it breaks when the checkout is moved or copied.
    if ! is_supported "$venv/bin/python" || [ "$(cat "$venv/checkout" 2>/dev/null || printf %s "$root")" != "$root" ]; then
        python=$(find_python)
        "$python" -m venv --clear --without-pip "$venv"
    fi
    if ! cmp -s "$root/pyproject.toml" "$installed"; then
        printf %s "$root" >"$venv/checkout"
        echo "Installing Faceleaf into $venv; this takes a minute or two the first time." >&2
        if ! "$venv/bin/python" -c 'import pip' 2>/dev/null && ! "$venv/bin/python" -m ensurepip >/dev/null; then
            echo "This Python cannot install pip. On Debian and Ubuntu, install the package python3-venv." >&2
            return 1
        fi
        (
            cd "$root"
            "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
                --no-compile --editable ".${1:+[$1]}" >&2
        )
        cp "$root/pyproject.toml" "$installed"
        # The tests' install serves the demo too.
        cp "$root/pyproject.toml" "$venv/installed-gateway.toml"
        case ${1-} in *vision,gateway) cp "$root/pyproject.toml" "$venv/installed-vision,gateway.toml" ;; esac
    fi
    # Modules are compiled when first imported. Without keeping that, every worker would take seconds longer to start.
    unset PYTHONDONTWRITEBYTECODE
    export PATH="$venv/bin:$PATH"
}

use_test_venv() {
    use_venv test,vision,gateway
}
