#!/usr/bin/env bash
# Installs ckjit outside the checkout, from a built wheel and from a git URL, and runs it there.
# The git URL gives what is committed.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export CKJIT_DEVICE=cpu

python3 -m venv env
env/bin/pip install -q build
env/bin/python -m build --outdir dist "$checkout" >build.log 2>&1 || { cat build.log; exit 1; }

for source in dist/*.whl "git+file://$checkout"; do
  env/bin/pip install -q "$source"
  CKJIT_CACHE_DIR=$(mktemp -d -p "$scratch") env/bin/ckjit bench gemm --dtype fp32 --verify 1
  env/bin/pip uninstall -q -y ckjit
done
