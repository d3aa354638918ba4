-- Which files a probe means by a path, a library's short name such as "libc", or a program's name:
-- those that its target sees and runs. Processes may run different copies, so there can be several.
local command = require "perfbpf.system.command"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local loader = require "perfbpf.event.sites.loader"
local off_path = require "perfbpf.event.sites.off_path"
local proc = require "perfbpf.system.proc"
local runners = require "perfbpf.event.sites.runners"
local text = require "perfbpf.util.text"
local view = require "perfbpf.system.view"

local library = {}

local PATH_MAX = 4096
local DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

--- The files that have been found.
---@class perfbpf.event.Finding
---@field files perfbpf.system.CodeFile[]
---@field notes string[]
---@field failure? { message: string, errno: integer? } why a file that the target runs is out of reach

---@param path string
---@return boolean
local function is_file(path)
  local status = core.stat(path)
  return status ~= nil and status.kind == "file"
end

---@param base_name string
---@param name string
---@return string? rest what follows the name
local function after(base_name, name)
  return base_name:sub(1, #name) == name and base_name:sub(#name + 1) or nil
end

--- "libc" names libc.so.6 and libc-2.31.so, but not libcap.so.2, and "libz" does not name libz3.so.
---@param base_name string
---@param name string
---@return any
local function is_named(base_name, name)
  local rest = after(base_name, name)
  return rest and (rest == "" or rest:find("^%.so[.%d]*$") or rest:find("^[-.][-.%d]+%.so[.%d]*$")
    or name:find("%.so") and rest:find("^%.[.%d]+$"))
end

--- "liblua" may stand for liblua5.4.so, where nothing has that very name.
---@param base_name string
---@param name string
---@return any
local function is_nearly_named(base_name, name)
  return (after(base_name, name) or ""):find("^%d[-.%d]*%.so[.%d]*$")
end

---@param finding perfbpf.event.Finding
---@param file perfbpf.system.CodeFile
---@param is_spare? boolean
local function add(finding, file, is_spare)
  for _, known in ipairs(finding.files) do
    if view.is_same_file(known, file) then
      known.is_spare = known.is_spare and is_spare
      return
    end
  end
  file.is_spare = is_spare
  table.insert(finding.files, file)
end

--- Adds the files in use that pass a test.
---@param finding perfbpf.event.Finding
---@param runner perfbpf.event.Runner
---@param test fun(used: perfbpf.event.InUse): any
---@return perfbpf.event.InUse? last that passed
local function add_in_use(finding, runner, test)
  local last
  for _, used in ipairs(runner.in_use) do
    if test(used) then
      local file, message, code = used.reach()
      last = used
      if file then
        add(finding, file)
      elseif code == errno.EPERM or code == errno.EACCES then -- otherwise it is no longer mapped
        local cause = "process %d runs a %s that is deleted or replaced; reaching it takes CAP_SYS_ADMIN (%s)"
        finding.failure = { message = cause:format(runner.view.pid, used.base_name, message), errno = code }
      end
    end
  end
  return last
end

--- Tells whether a file in use is the one at a path, or was until an upgrade, which may have moved a link.
---@param seen perfbpf.system.View
---@param path string
---@return fun(used_path: string?, used: perfbpf.event.InUse): any
local function test_of_path(seen, path)
  local resolved, base_name = seen:resolve(path), text.base_name(path)
  local directory = resolved:match("^.*/")
  return function(used_path, used)
    return used_path == resolved or used.is_deleted and used_path and used_path:match("^.*/") == directory
      and is_named(used.base_name, base_name)
  end
end

--- A process that runs another file of the same name would count nothing, for no reason that shows.
---@param finding perfbpf.event.Finding
---@param runner perfbpf.event.Runner
---@param file perfbpf.system.CodeFile
---@param base_name string
local function note_namesake(finding, runner, file, base_name)
  local namesake
  for _, used in ipairs(runner.in_use) do
    local other = (is_named(used.base_name, base_name) or used.alias == base_name) and used.reach()
    if other and view.is_same_file(other, file) then
      return
    end
    namesake = namesake or other
  end
  if namesake and not finding.notes[1] then
    local who = runner.view.pid and "process " .. runner.view.pid or "the command"
    finding.notes[1] = ("%s runs %s, and not %s; to probe what it runs, write %s in place of the path")
      :format(who, namesake.name, file.name, text.base_name(namesake.seen_as))
  end
end

--- The file that has the path now comes too, as it is what the target's later children will run.
---@param finding perfbpf.event.Finding
---@param runner perfbpf.event.Runner
---@param path string
---@param own perfbpf.system.View
local function add_by_path(finding, runner, path, own)
  local seen = runner.view
  local is_its, is_ours = test_of_path(seen, path), test_of_path(own, path)
  local is_its_path = add_in_use(finding, runner, function(used) return is_its(used.seen_as, used) end)
  local is_our_path = not is_its_path
    and add_in_use(finding, runner, function(used) return is_ours(used.ours_as, used) end)
  local prefers_ours = is_our_path or not is_its_path and path:sub(1, 1) ~= "/" and not seen.command
  local file = prefers_ours and own:file(path) or seen:file(path) or not is_its_path and own:file(path)
  if file then
    add(finding, file, (is_its_path or is_our_path) and true or nil)
    if not (is_its_path or is_our_path) then
      note_namesake(finding, runner, file, text.base_name(path))
    end
  end
end

---@param runner perfbpf.event.Runner
---@param name string
---@return string? path in its view
local function find_program(runner, name)
  local seen = runner.view
  if seen.root == "" then
    return seen.command and command.search(name, seen.command --[[@as table]]) or (command.search(name))
  end
  for directory in (seen:variable("PATH") or DEFAULT_PATH):gmatch("[^:]+") do
    if is_file(seen:reach(directory .. "/" .. name)) then
      return directory .. "/" .. name
    end
  end
  return nil
end

--- One meaning of a short name.
---@class perfbpf.event.Meaning
---@field name string
---@field fits fun(base_name: string, name: string): any
---@field is_program? boolean it is looked for on PATH, and not where libraries are

---@param name string
---@return perfbpf.event.Meaning[] the best first
local function meanings_of(name)
  local meanings = {}
  for _, fits in ipairs { is_named, is_nearly_named } do
    if name:find("^lib") or name:find("%.so") then
      meanings[#meanings + 1] = { name = name, fits = fits }
    end
    meanings[#meanings + 1] = { name = name, fits = fits, is_program = true }
    meanings[#meanings + 1] = { name = "lib" .. name, fits = fits }
  end
  return meanings
end

--- Adds what a runner would get if it asked for the name now.
---@param finding perfbpf.event.Finding
---@param runner perfbpf.event.Runner
---@param meaning perfbpf.event.Meaning
---@param is_spare? boolean
local function add_installed(finding, runner, meaning, is_spare)
  local files
  if meaning.is_program then
    local path = find_program(runner, meaning.name)
    files = { path and runner.view:file(path) }
  else
    local function fits(base_name) return meaning.fits(base_name, meaning.name) end
    local needs = loader.needs_of(runner.in_use[1] and runner.in_use[1].reach())
    files = loader.search(runner.view, { prefix = meaning.name, fits = fits }, needs)
  end
  for _, file in ipairs(files or {}) do
    -- A link may have led to another name, under which an older copy is in use.
    local old = add_in_use(finding, runner, function(used) return used.seen_as == file.seen_as end)
    add(finding, file, is_spare or old and true)
  end
end

---@param finding perfbpf.event.Finding
---@param list perfbpf.event.Runner[]
---@param meaning perfbpf.event.Meaning
---@param takes_newcomers boolean any process may join the target
local function add_by_meaning(finding, list, meaning, takes_newcomers)
  local wants_installed = {}
  for _, runner in ipairs(list) do
    local used = add_in_use(finding, runner, function(used)
      return meaning.fits(used.base_name, meaning.name)
        or used.alias and meaning.fits(used.alias, meaning.name)
    end)
    wants_installed[runner] = not used or used.is_deleted or takes_newcomers
  end
  local is_spare, is_searched = finding.files[1] and true, {}
  for _, runner in ipairs(list) do
    -- A server's workers all find the same.
    local key = ("%s %s"):format(runner.view.key, runner.in_use[1] and runner.in_use[1].seen_as)
    if wants_installed[runner] and not is_searched[key] then
      is_searched[key] = true
      add_installed(finding, runner, meaning, is_spare)
    end
  end
end

---@param finding perfbpf.event.Finding
---@param list perfbpf.event.Runner[]
---@param name string
---@param takes_newcomers boolean
local function add_by_short_name(finding, list, name, takes_newcomers)
  for _, meaning in ipairs(meanings_of(name)) do
    add_by_meaning(finding, list, meaning, takes_newcomers)
    if not finding.files[1] and list[1].in_use[1] and list[1].view.root == "" then
      add_installed(finding, runners.plain(), meaning) -- by the script's own LD_LIBRARY_PATH
    end
    local first = finding.files[1]
    if first and meaning.fits == is_nearly_named then
      table.insert(finding.notes, ("no library is named exactly '%s', so it stands for %s")
        :format(name, first.name))
    end
    if first or finding.failure then
      return
    end
  end
end

--- A target's own processes have been looked at already, and other processes are nothing to it.
---@param finding perfbpf.event.Finding
---@param name string
---@param target perfbpf.system.Target?
local function add_off_path(finding, name, target)
  local files = (not target or target.kind == "cpus") and off_path.running(name) or {}
  local why = files[1] and "which is running" or "which is not on PATH"
  for _, file in ipairs(files[1] and files or off_path.installed(name)) do
    add(finding, file)
  end
  for _, file in ipairs(finding.files) do
    table.insert(finding.notes, text.printable(("'%s' stands for %s, %s"):format(name, file.name, why)))
  end
end

--- On whole CPUs, a file's name also means its older copies that still run.
---@param finding perfbpf.event.Finding
---@param name string
local function add_older_copies(finding, name)
  local own, first = view.own(), finding.files[1]
  if first and first.status.changed < core.wall_time() - proc.uptime() then
    return -- it has had its name since before the boot
  end
  local is_at = test_of_path(own, first and not name:find("/", 1, true) and first.path or name)
  for _, runner in ipairs(runners.stale()) do
    for _, used in ipairs(runner.in_use) do
      local file = used.is_deleted and is_at(used.ours_as, used) and used.reach()
      if file then
        add(finding, file, first and true)
      end
    end
  end
end

---@param name string
---@param target perfbpf.system.Target?
---@param is_contained boolean the target does not see our own files
---@return nil, string, integer
local function refuse_missing(name, target, is_contained)
  local where = is_contained and (" for %s"):format(target) or ""
  if name:find("/", 1, true) then
    local _, message, code = core.stat(name)
    message = message or name .. " has just been made"
    return nil, is_contained and ("%s, both here and%s"):format(message, where) or message,
      code or errno.EAGAIN
  end
  local remedy = is_file(name) and ("write ./%s for the file here"):format(name)
    or "give its path, or a target that runs it"
  return nil, ("no library or program is named '%s'%s; %s"):format(name, where, remedy), errno.ENOENT
end

--- The files that a name means for a target, each once.
---@param name string a path, or a short name
---@param target perfbpf.system.Target?
---@param notes string[] gains what has to be said of the choice
---@return perfbpf.system.CodeFile[]?, string?, integer?
function library.find(name, target, notes)
  if #name >= PATH_MAX then
    return nil, ("a file's name has at most %d bytes"):format(PATH_MAX - 1), errno.ENAMETOOLONG
  end
  local list, message, code = runners.of(not name:find("^/proc/") and target or nil, notes)
  if not list then
    return nil, message, code
  end
  list[1] = list[1] or runners.plain()
  local finding = { files = {}, notes = {} }
  if name:find("/", 1, true) then
    local own = view.own()
    for _, runner in ipairs(list) do
      add_by_path(finding, runner, name, own)
    end
  else
    add_by_short_name(finding, list, name, target ~= nil and target.kind == "cgroup")
    if not (finding.files[1] or finding.failure or is_file(name)) and list[1].view.root == "" then
      add_off_path(finding, name, target)
    end
  end
  if target and target.kind == "cpus" then
    add_older_copies(finding, name)
  end
  if finding.failure then
    return nil, finding.failure.message, finding.failure.errno
  elseif not finding.files[1] then
    return refuse_missing(name, target, list[1].view.root ~= "")
  end
  table.move(finding.notes, 1, #finding.notes, #notes + 1, notes)
  return finding.files
end

--- The files of code that a target runs, each once: the programs and the mapped libraries of its
--- processes, or its command's program and the libraries that are loaded with it. CPUs have none.
---@param target perfbpf.system.Target
---@return perfbpf.system.CodeFile[]
function library.files_of(target)
  local finding = { files = {}, notes = {} }
  for _, runner in ipairs(runners.of(target, {}) or {}) do
    add_in_use(finding, runner, function() return true end)
  end
  return finding.files
end

--- Splits "FILE:REST". A path may itself hold colons, so the longest that names a file is taken.
---@param site string
---@return string file
---@return string rest
function library.split(site)
  local name, rest = site:match("^([^:]*):(.*)$")
  for position in site:gmatch("():") do
    local colon = position --[[@as integer]]
    if site:sub(1, colon):find("/", 1, true) and is_file(site:sub(1, colon - 1)) then
      name, rest = site:sub(1, colon - 1), site:sub(colon + 1)
    end
  end
  return name, rest
end

return library
