-- Compiles C to a BPF object with the clang that is installed.
local check = require "perfbpf.util.check"
local children = require "perfbpf.system.child"
local clang_headers = require "perfbpf.bpf.clang_headers"
local clang_types = require "perfbpf.bpf.clang_types"
local command = require "perfbpf.system.command"
local copy = require "perfbpf.util.copy"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local linux = require "perfbpf.system.linux"

local clang = {}

--- What messages call source that was given as text.
clang.SOURCE_NAME = "source.c"

local ARCHITECTURES = { x86_64 = "x86", aarch64 = "arm64" }
local COMPILING_FLAGS = { "-c", "-o", "-" }
local NEWEST_VERSION, OLDEST_VERSION = 30, 10

---@return string?
local function find_clang()
  local names = { "clang" }
  for version = NEWEST_VERSION, OLDEST_VERSION, -1 do
    names[#names + 1] = "clang-" .. version
  end
  for _, name in ipairs(names) do
    local path = command.search(name)
    if path then
      return path
    end
  end
end

---@param workspace { path: string, remover: perfbpf.Child? }
local function remove_workspace(workspace)
  for _, name in ipairs(core.list_directory(workspace.path) or {}) do
    os.remove(workspace.path .. "/" .. name)
  end
  os.remove(workspace.path)
  if workspace.remover then
    workspace.remover:close()
  end
end

---@param defines table<string, string|number|boolean>
---@return string[]
local function define_flags(defines)
  local flags = {}
  for name, value in pairs(defines) do
    if type(name) ~= "string" or not name:find("^[%a_][%w_]*$") then
      check.raise("pb.load: defines are NAME = value, and %s is no C name", check.describe(name))
    end
    check.type(value, "pb.load: defines." .. name, "string|number|boolean")
    flags[#flags + 1] = ("-D%s=%s"):format(name, value == true and 1 or value or 0)
  end
  table.sort(flags)
  return flags
end

---@param program string
---@param directory string
---@param options table
---@return string[]
local function command_line(program, directory, options)
  local machine = linux.architecture()
  local words = {
    program, "-O2", "-g", "-target", "bpf", "-fno-color-diagnostics",
    "-D__TARGET_ARCH_" .. (ARCHITECTURES[machine] or machine),
    -- Newer kernels embed tagged structs by name alone.
    "-fms-extensions", "-Wno-microsoft-anon-tag",
    "-iquote", options.path and options.path:match("^(.*)/") or ".", "-idirafter", directory,
    "-idirafter", ("/usr/include/%s-linux-gnu"):format(machine),
    -- The source may define the prelude's macros itself.
    "-Wno-macro-redefined", "-include", directory .. "/" .. clang_headers.PRELUDE,
  }
  for _, flags in ipairs { define_flags(options.defines or {}), options.cflags or {} } do
    table.move(flags, 1, #flags, #words + 1, words)
  end
  return words
end

--- One run of clang, on a file of its own, which writes its product to standard output.
---@class perfbpf.bpf.ClangRun
---@field path string the source's; the product and the log are beside it
---@field child perfbpf.Child?
---@field failure string? why there is no child

---@param command_words string[]
---@param flags string[] say what to produce
---@param path string
---@param source string
---@return perfbpf.bpf.ClangRun
local function start(command_words, flags, path, source)
  local written, message = file.write(path, source)
  if not written then
    return { path = path, failure = message }
  end
  local words = table.move(flags, 1, #flags, #command_words + 1, copy(command_words))
  words[#words + 1] = path
  local streams = { stdin = "/dev/null", stdout = path .. ".out", stderr = path .. ".log" }
  local child, refused = children.spawn_tied(words, streams, "group")
  if child then
    child:start()
  end
  return { path = path, child = child, failure = refused }
end

---@param run perfbpf.bpf.ClangRun
---@return string? product
---@return string log
local function finish(run)
  local child <close> = run.child
  if not child then
    return nil, "error: " .. run.failure
  end
  local succeeded, how, status = child:wait()
  local log = file.read(run.path .. ".log") or ""
  if not succeeded and how ~= "exit" then
    log = ("%serror: %s"):format(log, how == "signal" and "it was killed by signal " .. status or how)
  end
  return succeeded and file.read(run.path .. ".out") or nil, log
end

local REMEDIES = {
  ["'bpf/[%w_]+%.h' file not found"] = "install libbpf's headers (libbpf-dev)",
  ["'linux/[%w_/]+%.h' file not found"] = 'include "vmlinux.h" instead, which is made on demand',
  ["'gnu/stubs%-32%.h' file not found"] = "it includes the C library's headers; give the tool's .bpf.c, and "
    .. "not its front end",
  ["stack limit"] = "keep large variables in a per-CPU array",
}

--- clang's first error, led by its source line.
---@param log string
---@param source string
---@param name string
---@return string
local function explain(log, source, name)
  local path, line, reason = ("\n" .. log):match("\n([^\n]-):(%d+):%d+: [%l ]*error: ([^\n]*)")
  reason = reason or log:match("error: ([^\n]*)") or "it failed without a message"
  for pattern, remedy in pairs(REMEDIES) do
    reason = reason:find(pattern) and reason .. "; " .. remedy or reason
  end
  if not path then
    return ("clang cannot compile %s: %s"):format(name, reason)
  end
  local text, number = "", 0
  for each in (path == name and source or file.read(path) or ""):gmatch("([^\n]*)\n?") do
    number = number + 1
    text = number == tonumber(line) and each:gsub("^\xEF\xBB\xBF", ""):match("%S.*%f[%s\0]") or text
  end
  return ("%s:%s: %s\n  clang: %s"):format(path, line, text, reason)
end

--- Has clang print the source's syntax tree, and on the way settles what the source needs of vmlinux.h.
---@param words string[] the command, which may gain a flag
---@param directory string
---@param source string
---@return string? tree
---@return string log
---@return string? message if vmlinux.h cannot be made
---@return integer? errno
local function list_declarations(words, directory, source)
  local function list()
    return finish(start(words, clang_types.LISTING_FLAGS, directory .. "/" .. clang.SOURCE_NAME, source))
  end
  local tree, log = list()
  if not tree and log:find("vmlinux.h' file not found", 1, true) then
    local written, message, code = clang_headers.write_vmlinux_h(directory)
    if not written then
      return nil, log, message, code
    end
    tree, log = list()
  end
  if not tree and clang_headers.blames_a_kfunc(log) then
    words[#words + 1] = "-DBPF_NO_KFUNC_PROTOTYPES"
    tree, log = list()
  end
  return tree, log
end

--- Compiles the source as it is, and at the same time with the keepers of its types. Only the first is
--- loaded, since the kernel rejects all of an object's BTF for one type that it does not know.
---@param words string[]
---@param directory string
---@param source string
---@param tree string
---@return perfbpf.bpf.CompiledSource?
---@return string log
local function compile_both(words, directory, source, tree)
  local plain = start(words, COMPILING_FLAGS, directory .. "/" .. clang.SOURCE_NAME, source)
  local _ <close> = plain.child
  local keepers = clang_types.keepers(tree)
  local with_types = keepers
    and finish(start(words, COMPILING_FLAGS, directory .. "/types.c", source .. keepers))
  local bytes, log = finish(plain)
  return bytes and { bytes = bytes, with_types = with_types }, log
end

---@class perfbpf.bpf.CompiledSource
---@field bytes string the object
---@field with_types string? another, whose BTF has all of the source's own types

---@param source string
---@param options { path: string?, defines: table?, cflags: string[]? }
---@return perfbpf.bpf.CompiledSource?
---@return string? message
---@return integer? errno
---@return string? log
function clang.compile(source, options)
  local program = os.getenv("PERFBPF_CLANG") or find_clang()
  if not program then
    return nil, "cannot compile C: clang is not on PATH; install it, load a compiled object, or "
      .. "write the program in Lua with pb.program", errno.ENOENT
  end
  local directory, message, code =
    core.make_temporary_directory((os.getenv("TMPDIR") or "/tmp") .. "/perfbpf-XXXXXX")
  if not directory then
    return nil, "cannot compile C: " .. message .. "; set TMPDIR", code
  end
  local workspace <close> = setmetatable({ path = directory }, { __close = remove_workspace })
  workspace.remover = children.spawn_at_death { "/bin/rm", "-rf", "--", directory }
  local words = command_line(program, directory, options)
  local written
  written, message, code = clang_headers.write_prelude(directory)
  if not written then
    return nil, "cannot compile C: " .. message .. "; set TMPDIR", code
  end
  local tree, log, compiled
  tree, log, message, code = list_declarations(words, directory, source)
  if message then
    return nil, message, code, log
  elseif tree then
    compiled, log = compile_both(words, directory, source, tree)
  end
  if compiled then
    return compiled
  end
  local name = options.path or clang.SOURCE_NAME
  local scratch_name = (directory .. "/" .. clang.SOURCE_NAME):gsub("%p", "%%%0")
  log = log:gsub(scratch_name, function() return name end)
  return nil, explain(log, source, name), errno.EINVAL, log
end

return clang
