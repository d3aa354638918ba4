rockspec_format = "3.0"
package = "perfbpf"
version = "0.1.0-1"

-- `luarocks make` ignores this. `make rock` writes a copy that names the checkout, or ROCK_URL.
source = { url = "git+file:///usr/local/src/perfbpf" }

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
  LIBBPF = { header = "bpf/libbpf.h" },
  LIBELF = { header = "gelf.h" },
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
