# shellcheck shell=bash
# shellcheck disable=SC2154  # repo and scratch come from common.sh
# Builds the extension and installs it into a stage: a copy of PostgreSQL that runs from any directory.
#
# A stage mirrors the installation's absolute paths, since PostgreSQL finds its other directories relative to its
# programs. The links bin, pkglib and share at its top lead to them, and tools/ holds our other programs.

# Sets build_dir, and configures CMake there. The flavour is release, testing, asan, tsan or, with clang, fuzz.
configure() {
  local flavour=$1 options extra version identity
  case $flavour in
    release) options=() ;;
    testing) options=(-DMILLRACE_TESTING=ON) ;;
    asan) options=(-DMILLRACE_TESTING=ON -DMILLRACE_CUDA=OFF "-DMILLRACE_SANITIZE=address,undefined") ;;
    tsan) options=(-DMILLRACE_TESTING=ON -DMILLRACE_CUDA=OFF -DMILLRACE_SANITIZE=thread) ;;
    # Warnings are left to GCC: clang has some for its C++ library, and for branch-free code.
    fuzz) options=(-DMILLRACE_TESTING=ON -DMILLRACE_CUDA=OFF -DCMAKE_CXX_FLAGS=-w
      "-DMILLRACE_SANITIZE=address,undefined,fuzzer-no-link") ;;
    *) die "unknown flavour $flavour: choose release, testing, asan or tsan" ;;
  esac
  read -ra extra <<<"${MILLRACE_CMAKE_ARGS:-}"
  install_packages g++ cmake ninja-build pkg-config libhwy-dev libnvme-dev libgtest-dev python3
  choose_postgres

  # Two installations of one version can differ in block size, and CMake remembers options once given.
  [[ $("$PG_CONFIG" --version) =~ [0-9]+ ]] && version=${BASH_REMATCH[0]}
  identity=$({ "$PG_CONFIG" && echo "${extra[*]}"; } | md5sum)
  build_dir=$repo/build/pg$version-$flavour-${identity:0:6}
  mkdir -p "$build_dir"
  exec {build_lock}>"$build_dir/lock"
  flock "$build_lock"
  [[ -e $build_dir/build.ninja ]] ||
    cmake -S "$repo" -B "$build_dir" -G Ninja "-DPG_CONFIG=$PG_CONFIG" "${options[@]}" "${extra[@]}" >&2
}

copy_postgres() {
  local stage=$1 bindir pkglibdir sharedir modules library
  bindir=$("$PG_CONFIG" --bindir) pkglibdir=$("$PG_CONFIG" --pkglibdir) sharedir=$("$PG_CONFIG" --sharedir)
  mkdir -p "$stage"{"$bindir","$pkglibdir","$sharedir",/tools}
  ln -s "${bindir#/}" "$stage/bin"
  ln -s "${pkglibdir#/}" "$stage/pkglib"
  ln -s "${sharedir#/}" "$stage/share"

  # These directories may be shared with other software, so take only what is PostgreSQL's.
  cp -L "$bindir"/{postgres,initdb,psql,pgbench,createdb,dropdb,createuser,dropuser,vacuumdb,pg_*} "$stage/bin"
  mapfile -t modules < <(grep -l Pg_magic_func "$pkglibdir"/*.so)
  cp -L "${modules[@]}" "$stage/pkglib"
  [[ ! -e $pkglibdir/llvmjit_types.bc ]] || cp -L "$pkglibdir/llvmjit_types.bc" "$stage/pkglib"
  [[ ! -d $pkglibdir/bitcode ]] || ln -s "$pkglibdir/bitcode" "$stage/pkglib"
  cp -rL "$sharedir"/{extension,timezonesets,tsearch_data,*.sql,*.sample,*.bki,*.txt} "$stage/share"
  [[ ! -d $sharedir/timezone ]] || cp -rL "$sharedir/timezone" "$stage/share"
  [[ ! -d $sharedir/zoneinfo ]] || cp -rL "$sharedir/zoneinfo" "$stage/share"
  [[ ! -d $bindir/../conda-meta ]] || dirname "$bindir" >"$stage/conda-prefix"

  ldd "$bindir"/{postgres,psql,initdb} "${modules[@]}" | awk '$2 == "=>" && $3 ~ /^\// { print $3 }' |
    xargs -d '\n' realpath --no-symlinks | sort -u | while read -r library; do
    [[ $library != "$pkglibdir"/* ]] || cp -L "$library" "$stage/pkglib"
  done
  # conda-forge's copy is mostly debugging information, which every run would copy.
  [[ ! -e $stage/pkglib/libstdc++.so.6 ]] || strip --strip-debug "$stage/pkglib/libstdc++.so.6"
}

# Builds one flavour, and leaves a copy of its stage at the given path, which later builds do not disturb.
build_stage() {
  local stage tool
  configure "${MILLRACE_FLAVOUR:-$1}"
  stage=$build_dir/stage
  cmake --build "$build_dir" --parallel "$(nproc)" >&2
  if [[ $stage/bin -ot ${BASH_SOURCE[0]} ]]; then
    rm -rf "$stage" "$stage.new"
    copy_postgres "$stage.new"
    mv "$stage.new" "$stage"
  fi
  DESTDIR=$stage cmake --install "$build_dir" >/dev/null
  for tool in "$build_dir"/millrace-{unit,ceiling}; do
    [[ ! -e $tool ]] || cp -u "$tool" "$stage/tools"
  done
  cp -a --reflink=auto "$stage" "$2"
  exec {build_lock}>&-
}

# conda-forge's programs do not find their directories relative to themselves. Each holds its prefix in strings that
# are padded for rewriting, so rewrite them as conda does.
relocate_conda() {
  local stage=$1 prefix
  prefix=$(<"$stage/conda-prefix")
  OLD=$prefix NEW=$stage$prefix perl -0777 -pi -e '
    s{(\Q$ENV{OLD}\E[^\0]*)\0+}{
      my ($text, $room) = ($1, length $&);
      $text =~ s/\Q$ENV{OLD}\E/$ENV{NEW}/g;
      length $text < $room or die "$ENV{NEW} is too long a path for PostgreSQL\n";
      pack "a$room", $text
    }ge' "$stage"/bin/*
}

# Prints the compute capability of the first GPU, as in 90, or fails.
gpu_capability() {
  local capability
  capability=$(nvidia-smi --id=0 --query-gpu=compute_cap --format=csv,noheader 2>/dev/null) &&
    [[ $capability =~ ^[0-9]+\.[0-9]$ ]] && echo "${capability/./}"
}

# Each architecture costs a minute to compile for, and a throw-away server runs on this machine's GPU or on none.
compile_for_this_machine() {
  local capability
  [[ ${MILLRACE_CMAKE_ARGS:-} != *CUDA* ]] || return 0
  if capability=$(gpu_capability); then
    MILLRACE_CMAKE_ARGS+=" -DCMAKE_CUDA_ARCHITECTURES=$((capability > 75 ? capability : 75))-real"
  else
    MILLRACE_CMAKE_ARGS+=" -DMILLRACE_CUDA=OFF"
  fi
}

# Exports MILLRACE_STAGE, a stage of the given flavour (or of MILLRACE_PACK) that lasts as long as the script.
# It lies outside the checkout, which the server's user may be unable to read.
provide_stage() {
  export MILLRACE_STAGE=$scratch/stage
  if [[ -n ${MILLRACE_PACK:-} ]]; then
    [[ -d $MILLRACE_PACK/stage ]] || die "MILLRACE_PACK must name a directory unpacked from scripts/pack's archive"
    MILLRACE_PACK=$(realpath "$MILLRACE_PACK")
    cp -a --reflink=auto "$MILLRACE_PACK/stage" "$MILLRACE_STAGE"
    export LD_LIBRARY_PATH=$MILLRACE_STAGE/libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  else
    compile_for_this_machine
    build_stage "$1" "$MILLRACE_STAGE"
  fi
  [[ ! -e $MILLRACE_STAGE/conda-prefix ]] || relocate_conda "$MILLRACE_STAGE"
  chmod -R a+rX "$scratch"
}
