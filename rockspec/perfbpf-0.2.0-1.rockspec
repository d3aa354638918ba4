rockspec_format = "3.0"
package = "perfbpf"
version = "0.2.0-1"

-- What `make dist` builds. LuaRocks looks for it in the current directory.
source = { url = "perfbpf-0.2.0.tar.gz" }

description = {
  summary = "Linux perf events and BPF for Lua 5.4",
  detailed = [[
    Count or sample any event that perf knows, attach BPF programs written in C or in Lua,
    read their maps and stream their output.
  ]],
  license = "MIT",
  labels = { "linux", "bpf", "profiling" },
}

supported_platforms = { "linux" }
dependencies = { "lua >= 5.4, < 5.5" }

external_dependencies = {
  LIBBPF = { header = "bpf/libbpf.h", library = "bpf" },
  LIBELF = { header = "gelf.h", library = "elf" },
  ZLIB = { header = "zlib.h", library = "z" },
  -- These are optional, so LuaRocks is given no file to insist on.
  LIBDW = {},
  LIBPFM = {},
}

build = {
  type = "make",
  build_target = "module",
  install_target = "install-module",
  variables = {
    BUILD = "build/rock",
    CFLAGS = "$(CFLAGS)",
    LUA = "$(LUA)",
    LUA_CFLAGS = "-I$(LUA_INCDIR)",
    LIBBPF_INCDIR = "$(LIBBPF_INCDIR)",
    LIBBPF_LIBDIR = "$(LIBBPF_LIBDIR)",
    LIBELF_INCDIR = "$(LIBELF_INCDIR)",
    LIBELF_LIBDIR = "$(LIBELF_LIBDIR)",
    ZLIB_INCDIR = "$(ZLIB_INCDIR)",
    ZLIB_LIBDIR = "$(ZLIB_LIBDIR)",
    LIBDW_INCDIR = "$(LIBDW_INCDIR)",
    LIBDW_LIBDIR = "$(LIBDW_LIBDIR)",
    LIBPFM_INCDIR = "$(LIBPFM_INCDIR)",
    LIBPFM_LIBDIR = "$(LIBPFM_LIBDIR)",
    LUA_MODULE_DIR = "$(LUADIR)",
    C_MODULE_DIR = "$(LIBDIR)",
    BINDIR = "$(BINDIR)",
    FINAL_BINDIR = "$(SCRIPTS_DIR)",
    FINAL_LUA_MODULE_DIR = "$(SCRIPTS_DIR)/../share/lua/5.4",
    FINAL_C_MODULE_DIR = "$(SCRIPTS_DIR)/../lib/lua/5.4",
  },
  copy_directories = { "docs", "examples" },
}

-- The command finds its library itself. A wrapper would load LuaRocks at each start.
deploy = { wrap_bin_scripts = false }

test = { type = "command", command = "make test" }
