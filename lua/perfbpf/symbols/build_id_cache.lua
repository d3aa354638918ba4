-- perf's cache of the files that its recordings name. DIR/NAME/ID is a directory with the file in it, and
-- DIR/.build-id/ links to that by the id.
local core = require "perfbpf.native"

local build_id_cache = {}

--- What the cache calls the kernel, as its mapping does too.
build_id_cache.KERNEL = "[kernel.kallsyms]"

--- The pid that perf gives the kernel's mappings, and the files in its list of build ids.
build_id_cache.KERNEL_PID = -1

---@alias perfbpf.symbols.CachedKind "elf"|"debug"|"vdso"|"kallsyms"

---@return string? directory nil for a user who has no home
function build_id_cache.directory()
  local home = os.getenv("HOME")
  return os.getenv("PERF_BUILDID_DIR") or home and home .. "/.debug"
end

---@param directory string
---@param id string
---@return string
function build_id_cache.link_in(directory, id)
  return ("%s/.build-id/%s/%s"):format(directory, id:sub(1, 2), id:sub(3))
end

--- Where a file may be: in the cache, or in a directory that is a copy of one.
---@param id string
---@param kind perfbpf.symbols.CachedKind
---@param directories string[]?
---@return string[] paths
function build_id_cache.places(id, kind, directories)
  local all, paths = { table.unpack(directories or {}) }, {}
  all[#all + 1] = build_id_cache.directory()
  for _, directory in ipairs(all) do
    local link = build_id_cache.link_in(directory, id)
    local status = core.stat(link)
    -- Before perf 4.8 the link led to the file itself.
    paths[#paths + 1] = status and status.kind == "file" and link or link .. "/" .. kind
  end
  return paths
end

--- Keeps something that is in no file, unless the cache has it.
---@param name string
---@param id string
---@param kind perfbpf.symbols.CachedKind
---@param contents_of fun(): string?
---@return string? problem
function build_id_cache.add(name, id, kind, contents_of)
  local directory = build_id_cache.directory()
  if not directory then
    return "HOME is not set"
  end
  local link, entry = build_id_cache.link_in(directory, id), name .. "/" .. id
  local contents = not core.stat(link .. "/" .. kind) and contents_of()
  if not contents then
    return nil
  end
  for _, folder in ipairs { directory .. "/" .. entry, link:match("^(.*)/") } do
    local is_made, problem = core.make_directories(folder)
    if not is_made then
      return problem
    end
  end
  local is_written, problem = core.replace_file(("%s/%s/%s"):format(directory, entry, kind), contents)
  if not is_written or core.read_link(link) then
    return problem
  end
  return (select(2, core.make_link("../../" .. entry, link)))
end

return build_id_cache
