#!/bin/sh
# Installs the Redis program unless the virtual environment "$1" can already find one.
set -u
venv=$(cd "$1" && pwd)

has() { command -v "$1" >/dev/null; }

check() {
    "$venv/bin/python" -c '
from allocator.model.errors import Unavailable
from allocator.runtime.embedded_redis import find_program
try:
    find_program()
except Unavailable as error:
    raise SystemExit(error)'
}

install_with() {
    case $1 in
    micromamba | mamba | conda)
        "$1" create --quiet --yes --prefix "$venv/redis" --override-channels --channel conda-forge redis-server &&
            ln -sf ../redis/bin/redis-server ../redis/bin/redis-cli "$venv/bin/"
        ;;
    brew) brew install redis ;;
    apt-get)
        sudo=$([ "$(id -u)" = 0 ] || echo sudo)
        $sudo apt-get update -qq && $sudo apt-get install -qq --yes --no-install-recommends redis-server
        ;;
    esac
}

check 2>/dev/null && exit
for installer in micromamba mamba conda brew apt-get; do
    has "$installer" || continue
    echo "Installing Redis with $installer"
    install_with "$installer" && check 2>/dev/null && exit
done
check
