-- The file system as one process sees it, perhaps in a container or a chroot, and the code that it maps.
local core = require "perfbpf.native"
local proc = require "perfbpf.system.proc"

local view = {}

local MOST_LINKS = 40
local LOW_HALF = 0xffffffff

--- A file of code, and a way for this process to reach it.
---@class perfbpf.system.CodeFile
---@field path string absolute, and opens here
---@field name string for messages
---@field seen_as string its path in the view, with links resolved
---@field status perfbpf.core.FileStatus
---@field view perfbpf.system.View
---@field root string? where the view's debug files are, unless that is "/"
---@field is_program? boolean
---@field is_spare? boolean the target does not run it now, but runs another file of that name
---@field mapped? perfbpf.system.Mapped if it was found in a process

--- A file that a process maps.
---@class perfbpf.system.Mapped
---@field seen_as string? its path in the view; nil if it lies outside
---@field listed_as string as /proc gives it, which starts from our own root where that reaches it
---@field is_deleted boolean
---@field is_program boolean
---@field mapping perfbpf.system.Mapping?
---@field all_code? perfbpf.system.Mapping[] its process's, if any of that may be a copy of a file's

---@class perfbpf.system.View
---@field root string what its paths need before them here; empty if they need nothing
---@field cwd string in the view
---@field pid integer? of the running process that it belongs to
---@field directory string that process's in /proc, or our own
---@field command perfbpf.system.Command? what is or will be run in it
---@field key string equal for views of the same files
---@field package jail string how /proc lists its root; empty for "/"
---@field package shares_mounts boolean
local View = {}
View.__index = View

---@param a perfbpf.core.FileStatus?
---@param b perfbpf.core.FileStatus?
---@return boolean
local function is_one_inode(a, b)
  return a ~= nil and b ~= nil and a.inode == b.inode and a.device == b.device
end

--- This process's view, or that of a command which it starts.
---@param command? perfbpf.system.Command
---@return perfbpf.system.View
function view.own(command)
  return setmetatable({
    root = "", key = "", jail = "", cwd = core.real_path(command and command.cwd or ".") or "/",
    directory = "/proc/thread-self", shares_mounts = true, command = command,
  }, View)
end

--- The view from a root directory, which is good only for reaching absolute paths.
---@param root string
---@return perfbpf.system.View
function view.at_root(root)
  return setmetatable({ root = root, key = root, jail = "", cwd = "/" }, View)
end

---@param listed string a path as /proc gives it
---@param jail string
---@return string?
local function inside(listed, jail)
  if listed:sub(1, #jail + 1) == jail .. "/" then
    return listed:sub(#jail + 1)
  end
  return nil
end

--- Refuses with ENOENT or ESRCH once the process has ended.
---@param pid integer or a thread's id
---@param command? perfbpf.system.Command that it was started with
---@return perfbpf.system.View?, string?, integer?
function view.of_process(pid, command)
  local directory = proc.directory_of(pid)
  local root, message, code = core.stat(directory .. "/root")
  if not root then
    return nil, message, code
  end
  local mounts = core.read_link(directory .. "/ns/mnt")
  local shares_mounts = mounts == core.read_link("/proc/thread-self/ns/mnt")
  local is_ours = shares_mounts and is_one_inode(root, (core.stat("/")))
  local jail = (core.read_link(directory .. "/root") or "/"):gsub("/$", "")
  return setmetatable({
    root = is_ours and "" or directory .. "/root", jail = jail, pid = pid, directory = directory,
    cwd = inside(core.read_link(directory .. "/cwd") or "/", jail) or "/", shares_mounts = shares_mounts,
    command = command, key = is_ours and "" or ("%s%s"):format(mounts, jail),
  }, View)
end

---@param name string
---@return string? value of a variable in its environment
function View:variable(name)
  local entries = self.command and self.command.environment
  if not entries and self.pid and not self.command and self.pid ~= core.getpid() then
    entries = proc.environment(self.pid)
  end
  if not entries then
    return os.getenv(name)
  end
  for _, entry in ipairs(entries) do
    if entry:sub(1, #name + 1) == name .. "=" then
      return entry:sub(#name + 2)
    end
  end
  return nil
end

--- Resolves a path's links, even if its file is gone. The kernel would take an absolute link under
--- /proc/PID/root to our own root.
---@param path string
---@return string absolute
function View:resolve(path)
  local done, rest, links = "", path:sub(1, 1) == "/" and path or self.cwd .. "/" .. path, 0
  while rest:find("[^/]") do
    local part
    part, rest = rest:match("^/*([^/]+)(.*)$")
    local link = links < MOST_LINKS and core.read_link(self.root .. done .. "/" .. part)
    if link then
      done, rest, links = link:sub(1, 1) == "/" and "" or done, link .. rest, links + 1
    elseif part == ".." then
      done = done:match("^(.*)/") or ""
    elseif part ~= "." then
      done = done .. "/" .. part
    end
  end
  return done == "" and "/" or done
end

--- A path that reaches here what another does in the view.
---@param path string
---@return string
function View:reach(path)
  if self.root == "" and path:sub(1, 1) == "/" then
    return path -- resolving its links would lose the meaning of /proc/PID/root
  end
  return self.root .. self:resolve(path)
end

--- Of the paths that reach a file, the first is taken, so those that outlive the process come first.
---@param self perfbpf.system.View
---@param status perfbpf.core.FileStatus?
---@param seen_as string
---@param paths string[]
---@return perfbpf.system.CodeFile?
local function new_file(self, status, seen_as, paths)
  for _, path in ipairs(paths) do
    if is_one_inode(status, (core.stat(path))) then
      local root = self.root ~= "" and self.root or path:match("^/proc/%d+/root%f[/]")
      return { path = path, name = path, seen_as = seen_as, status = status, view = self, root = root }
    end
  end
  return nil
end

--- The file that a path means now.
---@param path string
---@return perfbpf.system.CodeFile?, string?, integer?
function View:file(path)
  local reached = self:reach(path)
  local status, message, code = core.stat(reached)
  if not status then
    return nil, message, code
  end
  local seen_as = self:resolve(path)
  return new_file(self, status, seen_as, { self.root == "" and reached or self.jail .. seen_as, reached })
end

---@param self perfbpf.system.View
---@param name string as /proc gives it
---@param mapping perfbpf.system.Mapping?
---@param is_program boolean
---@return perfbpf.system.Mapped
local function new_mapped(self, name, mapping, is_program)
  local listed, is_deleted = proc.unmarked(name)
  return {
    listed_as = listed, seen_as = inside(listed, self.jail), is_deleted = is_deleted, mapping = mapping,
    is_program = is_program,
  }
end

--- The files of code that its process maps, with the program first, which an exec may have yet to map.
---@return perfbpf.system.Mapped[]
---@return string signature equal for processes that see and map the same files
function View:mapped()
  local program = self.pid and proc.program(self.pid)
  if not program then
    return {}, ""
  end
  local list, keys, seen = { new_mapped(self, program, nil, true) }, { self.key, self.cwd, program }, {}
  local code, has_anonymous_code = proc.mappings(self.pid, true) or {}, false
  for _, mapping in ipairs(code) do
    local key = ("%d:%d %d %s"):format(mapping.major, mapping.minor, mapping.inode, mapping.name)
    if mapping.inode ~= 0 and mapping.name:sub(1, 1) == "/" and not seen[key] then
      keys[#keys + 1], seen[key] = key, true
      list[#list + 1] = mapping.name ~= program and new_mapped(self, mapping.name, mapping, false) or nil
    end
    has_anonymous_code = has_anonymous_code or mapping.name == "" or mapping.name:find(" %(deleted%)$") ~= nil
  end
  for _, mapped in ipairs(list) do
    mapped.all_code = has_anonymous_code and code or nil
  end
  return list, table.concat(keys, "\0")
end

--- The very file that is mapped, whatever has its name now.
---@param mapped perfbpf.system.Mapped
---@return perfbpf.system.CodeFile?, string?, integer?
function View:mapped_file(mapped)
  local by_name = mapped.seen_as and self.root .. mapped.seen_as or mapped.listed_as
  local direct = mapped.mapping and proc.path_of_mapping(self.pid, mapped.mapping) or self.directory .. "/exe"
  local status, message, code = core.stat(direct)
  if not status and not mapped.is_deleted then -- map_files takes privileges
    status, message, code = core.stat(by_name)
  end
  local paths = { mapped.listed_as, by_name, direct }
  local file = new_file(self, status, mapped.seen_as or mapped.listed_as, paths)
  if not file then
    return nil, message, code
  end
  file.is_program, file.mapped = mapped.is_program, mapped
  if file.path == direct then
    file.name = ("%s (as process %d runs it)"):format(mapped.listed_as, self.pid)
  end
  return file
end

--- Whether a process runs some of a file's code from a copy in other memory, as for huge pages.
---@param file perfbpf.system.CodeFile
---@param offset integer of code in the file
---@return boolean
function view.is_copied(file, offset)
  local mapped = file.mapped
  if not (mapped and mapped.all_code) then
    return false
  end
  for _, mapping in ipairs(mapped.all_code) do
    local holds_offset = math.ult(offset - mapping.offset, mapping.size)
    if holds_offset and proc.unmarked(mapping.name) == mapped.listed_as then
      return false
    end
  end
  return true
end

--- Whether /proc lists its files by the paths that they have for this process.
---@return boolean
function View:is_listed_as_ours()
  return self.shares_mounts
end

---@param file perfbpf.system.CodeFile
---@return boolean
local function is_on_overlay(file)
  return proc.file_system_of(file.path, file.view.directory) == "overlay"
end

--- Whether a probe on one fires in the other. Each overlay gives a file of its image a device of its own,
--- and may set high bits of the inode's number, but the kernel probes the file beneath.
---@param a perfbpf.system.CodeFile
---@param b perfbpf.system.CodeFile
---@return boolean
function view.is_same_file(a, b)
  local x, y = a.status, b.status
  return is_one_inode(x, y)
    or (x.inode ~ y.inode) & LOW_HALF == 0 and x.size == y.size and x.changed == y.changed
      and (is_on_overlay(a) or is_on_overlay(b))
end

return view
