-- Programs that are on no PATH, such as Debian's postgres: those that run now, or else those in the
-- directories where packages keep their own.
local core = require "perfbpf.native"
local proc = require "perfbpf.system.proc"
local text = require "perfbpf.util.text"
local view = require "perfbpf.system.view"

local off_path = {}

-- A star is each entry of a directory.
local PLACES = {
  "/usr/sbin", "/usr/libexec", "/usr/lib/*/bin", "/usr/lib/*/*/bin", "/usr/*/bin", "/opt/*/bin",
}
-- The directories of libraries hold thousands of files, and no package's own programs.
local MULTIARCH = "%-linux%-"

---@param place string
---@param name string
---@param files perfbpf.system.CodeFile[] gains those that exist
local function add_installed(place, name, files)
  local directory, rest = place:match("^([^*]*)%*(.*)$")
  if not directory then
    local status = core.stat(place .. "/" .. name)
    files[#files + 1] = status and status.kind == "file" and view.own():file(place .. "/" .. name) or nil
    return
  end
  local entries = core.list_directory(directory) or {}
  table.sort(entries)
  for _, entry in ipairs(entries) do
    if not (entry:find(MULTIARCH) or entry:find("*", 1, true)) then
      add_installed(directory .. entry .. rest, name, files)
    end
  end
end

---@param name string
---@return perfbpf.system.CodeFile[] one for each process
function off_path.running(name)
  local files = {}
  for _, pid in ipairs(proc.processes()) do
    local program = proc.program(pid)
    local seen = program and text.base_name((proc.unmarked(program))) == name and view.of_process(pid)
    local mapped = seen and seen:mapped()[1]
    files[#files + 1] = seen and mapped and seen:mapped_file(mapped) or nil
  end
  return files
end

---@param name string
---@return perfbpf.system.CodeFile[]
function off_path.installed(name)
  local files = {}
  for _, place in ipairs(PLACES) do
    add_installed(place, name, files)
  end
  return files
end

return off_path
