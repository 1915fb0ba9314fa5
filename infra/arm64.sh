#!/bin/sh
# Check that aarch64 writes the same bytes as this machine.
#
#     infra/arm64.sh [--setup-only] [FOLDER]
#
# Debian's arm64 Python runs under qemu-user, with aarch64 wheels of the versions that $PYTHON
# (default: .venv/bin/python) has. All is unpacked into FOLDER and kept for the next run; the
# host's packages are not touched. It needs Debian and `apt install qemu-user`, but not root.
set -eu

project=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-$project/.venv/bin/python}
setup_only=false
if [ "${1:-}" = --setup-only ]; then setup_only=true; shift; fi
folder=$(realpath -m "${1:-${XDG_CACHE_HOME:-$HOME/.cache}/trackseal/arm64}")
root=$folder/root

fail() { echo "$1" >&2; exit "${2:-2}"; }

private_apt() {
    # Where Debian's own list stands apart, leave out the other repositories.
    debian=/etc/apt/sources.list.d/debian.sources
    if [ -f $debian ]; then set -- -o Dir::Etc::SourceList=$debian -o Dir::Etc::SourceParts=- "$@"; fi
    APT_CONFIG=$folder/apt/apt.conf apt-get -qq "$@"
}

unpack_python() {
    mkdir -p "$folder/apt/lists/partial" "$folder/apt/archives/partial" "$folder/apt/parts" "$root"
    : > "$folder/apt/status"
    # Keep the host's way to its mirror, but none of the hooks that act on the host.
    apt-config dump Acquire > "$folder/apt/apt.conf"
    cat >> "$folder/apt/apt.conf" <<CONF
Dir::Etc::Parts "$folder/apt/parts";
Dir::State "$folder/apt";
Dir::State::status "$folder/apt/status";
Dir::Cache "$folder/apt";
APT::Architecture "arm64";
APT::Architectures { "arm64"; };
APT::Sandbox::User "$(id -un)";
CONF
    private_apt update
    private_apt install --download-only --no-install-recommends -y python3 libstdc++6
    for package in "$folder"/apt/archives/*.deb; do dpkg-deb -x "$package" "$root"; done
}

write_launcher() {
    # -0 makes this script Python's sys.executable, so that child processes are emulated too.
    cat > "$root/usr/bin/python" <<LAUNCHER
#!/bin/sh
unset PYTHONDONTWRITEBYTECODE
export PYTHONPATH="$project:$folder/site" PYTHONPYCACHEPREFIX="$folder/bytecode"
export NUMBA_CACHE_DIR="$folder/numba" LD_LIBRARY_PATH="$root/usr/lib/aarch64-linux-gnu"
exec qemu-aarch64 -cpu neoverse-n1 -L "$root" -0 "$root/usr/bin/python" "$root/usr/bin/python3" "\$@"
LAUNCHER
    chmod +x "$root/usr/bin/python"
}

install_wheels() {
    "$python" -m pip freeze --exclude-editable | grep -iv '^trackseal' > "$folder/versions.new"
    if cmp -s "$folder/versions.new" "$folder/versions.txt"; then return; fi
    version=$(arm -c 'import sys; print("%d.%d" % sys.version_info[:2])')
    glibc=$(arm -c 'import os; print(os.confstr("CS_GNU_LIBC_VERSION").split(".")[1])')
    # faust-streaming has no aarch64 wheel. Only the Kafka worker needs it, and it signs nothing.
    "$python" - "$project/pyproject.toml" > "$folder/requirements.txt" <<'PYTHON'
import sys
import tomllib

with open(sys.argv[1], "rb") as file:
    needs = tomllib.load(file)["project"]["dependencies"]
print(*(need for need in needs if not need.startswith("faust-streaming")), sep="\n")
PYTHON
    rm -rf "$folder/site"
    # shellcheck disable=SC2046  # One word for each flag.
    "$python" -m pip install --quiet --disable-pip-version-check --no-compile \
        --target "$folder/site" --only-binary :all: --python-version "$version" \
        --platform manylinux2014_aarch64 $(seq -f '--platform=manylinux_2_%g_aarch64' 17 "$glibc") \
        --constraint "$folder/versions.new" -r "$folder/requirements.txt" \
        pytest pytest-timeout hypothesis
    # The code comes from the work tree. This adds its entry points.
    "$python" -m pip install --quiet --disable-pip-version-check --no-deps \
        --target "$folder/site" "$project"
    rm -rf "$folder/site/pipeline" "$folder/site/replay"
    mv "$folder/versions.new" "$folder/versions.txt"
}

arm() { "$root/usr/bin/python" "$@"; }

# Replay with the Python in $1, and write the signed bytes to $2.bundle.
replay_with() {
    "$1" -m pipeline.cli replay --store "$2" --key "$work/key.pem" \
        "$project/examples/ruview.jsonl" "$work/scenarios.csv"
    "$1" -m pipeline.cli export --store "$2" --key "$work/key.pem" --format bundle -o "$2.bundle"
}

compare_replays() {
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    "$python" -m pipeline.cli key new "$work/key.pem" > /dev/null
    "$python" - "$work/scenarios.csv" <<'PYTHON'
import sys

import pandas as pd

from replay.demo.scenarios import SCENARIOS

tracks = [track for make in SCENARIOS.values() for track in make(0, 1.0, 2).tracks]
pd.concat(
    pd.DataFrame(t.xyz, columns=list("xyz")).assign(track=t.name, t_ns=t.t_ns, confidence=t.confidence)
    for t in tracks
).to_csv(sys.argv[1], index=False)
PYTHON
    replay_with "$python" "$work/host"
    replay_with "$root/usr/bin/python" "$work/arm"
    (cd "$work" && sha256sum host.bundle arm.bundle)
    cmp "$work/host.bundle" "$work/arm.bundle" || fail "aarch64 wrote other bytes." 1
    arm -m pipeline.cli verify --store "$work/host" --key "$work/key.pem" --require verified
    echo "$(uname -m) and aarch64 wrote the same $(wc -c < "$work/arm.bundle") signed bytes."
}

command -v qemu-aarch64 > /dev/null || fail "qemu-aarch64 is missing. Run: apt install qemu-user"
[ -x "$python" ] || fail "There is no $python. Set PYTHON to one that has Trackseal and pip."
[ -x "$root/usr/bin/python" ] || unpack_python
write_launcher
install_wheels
arm -c 'import platform; assert platform.machine() == "aarch64"; print(platform.platform())'
if $setup_only; then exit; fi

cd "$project"
unset TRACKSEAL_BROKER
# The tests go first, as they compile the kernels, which takes minutes under emulation.
arm -m pytest -q -p no:cacheprovider --timeout 3600 \
    tests/golden --ignore tests/golden/test_surface.py \
    tests/kernels/test_interpolate.py tests/kernels/test_column_coding.py \
    tests/kernels/test_simplify.py::test_a_robots_anchors_never_change_by_accident \
    tests/kernels/test_simplify.py::test_the_bound_is_decided_on_the_last_bit_of_the_measured_error
compare_replays
