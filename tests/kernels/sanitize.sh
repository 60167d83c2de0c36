#!/bin/sh
# Runs tests/kernels against a build with AddressSanitizer and UndefinedBehaviorSanitizer. Arguments go to pytest.
# Needs GCC on Linux, and meson, ninja, Cython, NumPy and pytest in the environment of `python`.
set -eu
cd "$(dirname "$0")/../.."
build=build/sanitize
package=$build/site/pullback

[ -f $build/build.ninja ] || meson setup $build -Db_sanitize=address,undefined -Db_lundef=false -Dbuildtype=plain \
    -Dcpp_args="-g1 -fno-sanitize-recover=all -fno-sanitize=alignment,null,pointer-overflow,object-size,vptr"
extension=csrc/dispatch$(python -c 'import sysconfig; print(sysconfig.get_config_var("EXT_SUFFIX"))')
ninja -C $build "$extension"

# The kernels import nothing else from pullback, so they can stand alone in an otherwise empty package.
rm -rf $package
mkdir -p $package
touch $package/__init__.py
cp -R src/pullback/_kernels $package
cp "$build/$extension" $package/_kernels

# The interpreter is not built with the sanitizer, whose runtime must load first and must find C++ exceptions.
LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0 PYTHONPATH="$PWD/$build/site" \
    python -m pytest --confcutdir=tests/kernels --capture=sys -q tests/kernels "$@"
