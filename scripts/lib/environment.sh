# What the scripts share: where the checkout is, and how a virtual environment is made from it.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# Nothing is kept in the checkout, because `ecl bundle install` copies all that it finds there.
cache=${HPCC_DL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/hpcc-dl}
export PYTHONPYCACHEPREFIX=$cache/bytecode
# Many containers set this, and then every process spends 20 seconds compiling PyTorch and Keras.
unset PYTHONDONTWRITEBYTECODE

print_real_python='import os, sys; print(os.path.realpath(sys.executable))'

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# find_python [FOLDER]: prints the first Python that is new enough, of the system's and then of any
# that get_python has put in FOLDER. $PYTHON overrules the search.
find_python() {
    local candidate candidates=(python3 python3.14 python3.13 python3.12 python3.11)
    candidates+=("${1:-$cache/python}"/cpython-3.*.*/bin/python3)
    [ -z "${PYTHON:-}" ] || candidates=("$PYTHON")
    for candidate in "${candidates[@]}"; do
        "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || continue
        command -v "$candidate"
        return
    done
    fail "expected Python 3.11 or later, found $("${PYTHON:-python3}" --version 2> /dev/null || echo none). Name one in PYTHON."
}

# get_python FOLDER: the same, but where there is none it has uv download one into FOLDER.
get_python() (
    if [ -z "${PYTHON:-}" ] && ! (find_python "$1" &> /dev/null); then
        echo "Found no Python 3.11 or later, so one is downloaded into $1." >&2
        { mkdir -p "$1" && tools=$(mktemp -d -p "$1"); } 2> /dev/null || fail "Cannot write to $1. Try sudo."
        trap 'rm -rf "$tools"' EXIT
        instead="Or install Python 3.11 or later yourself, and name it in PYTHON."
        python3 -m venv "$tools" > /dev/null ||
            fail "python3 cannot make a virtual environment. On Debian and Ubuntu, install python3-venv. $instead"
        pip=("$tools/bin/python" -m pip install --quiet --no-cache-dir --disable-pip-version-check --require-hashes)
        # uv is a program, which needs no Python of any version.
        { "${pip[@]}" -r "$checkout/scripts/lib/pip.txt" &&
            "${pip[@]}" -r "$checkout/scripts/lib/uv.txt" --ignore-requires-python; } >&2 ||
            fail "pip cannot get uv, which downloads Python. Name a proxy or a mirror in /etc/pip.conf. $instead"
        "$tools/bin/uv" python install 3.11 --install-dir "$1" --no-bin --no-cache --compile-bytecode --system-certs >&2 ||
            fail "uv cannot download Python. Name a proxy in HTTPS_PROXY, or a mirror in UV_PYTHON_INSTALL_MIRROR. $instead"
    fi
    find_python "$1"
)

# make_environment FOLDER REQUIREMENTS: installs the pinned packages there, unless they already are.
make_environment() {
    local folder=$1 requirements=$2 wanted python base
    python=$(get_python "$cache/python")
    base=$("$python" -c "$print_real_python")
    wanted="$base $(cat "$checkout"/requirements*.txt | sha256sum)"
    [ "$(cat "$folder/pins" 2>/dev/null)" != "$wanted" ] || return 0
    echo "Installing the Python packages in $folder" >&2
    # venv keeps the links to an earlier Python, and would leave the environment running that one.
    [ ! -f "$folder/pyvenv.cfg" ] || rm -f "$folder"/bin/python* "$folder/checkout"
    "$base" -m venv "$folder"
    "$folder/bin/python" -m pip install --quiet --no-compile -r "$checkout/$requirements"
    echo "$wanted" > "$folder/pins"
}

# use_checkout NAME REQUIREMENTS: puts on PATH an environment that runs this checkout's own code.
use_checkout() {
    environment=$cache/$1
    make_environment "$environment" "$2"
    if [ "$(cat "$environment/checkout" 2>/dev/null)" != "$checkout" ]; then
        "$environment/bin/python" -m pip install --quiet --no-deps --editable "$checkout"
        echo "$checkout" > "$environment/checkout"
    fi
    PATH=$environment/bin:$PATH
}
