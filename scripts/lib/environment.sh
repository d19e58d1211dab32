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

# Prints the first Python that is new enough. $PYTHON overrules the search.
find_python() {
    local candidate
    for candidate in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
        "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || continue
        command -v "$candidate"
        return
    done
    fail "expected Python 3.11 or later, found $("${PYTHON:-python3}" --version 2> /dev/null || echo none). Name one in PYTHON."
}

# make_environment FOLDER REQUIREMENTS: installs the pinned packages there, unless they already are.
make_environment() {
    local folder=$1 requirements=$2 wanted python base
    python=$(find_python)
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
