-- BPF objects: programs, maps and globals that are loaded together.
local KINDS = require "perfbpf.bpf.map_kinds"
local Link = require "perfbpf.bpf.link"
local Map = require "perfbpf.bpf.map"
local Program = require "perfbpf.bpf.program"
local btfs = require "perfbpf.types.btf"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local elf_check = require "perfbpf.bpf.elf_check"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local globals = require "perfbpf.bpf.globals"
local handle = require "perfbpf.util.handle"
local load_failure = require "perfbpf.bpf.load_failure"
local notes = require "perfbpf.util.notes"
local ring_size = require "perfbpf.records.ring_size"
local providers = require "perfbpf.bpf.providers"
local refusal = require "perfbpf.bpf.refusal"
local section = require "perfbpf.bpf.section"
local suggest = require "perfbpf.util.suggest"
local text = require "perfbpf.util.text"

--- What `pb.load` takes: exactly one of `path`, `source` and `bytes`.
---@class perfbpf.LoadOptions
---@field path? string An object file, or C source if it ends in `.c`.
---@field source? string C source, for the clang on PATH (or in PERFBPF_CLANG).
---@field bytes? string The contents of an object file.
---@field defines? table<string, string|number|boolean> Macros for the source.
---@field cflags? string[]|string More arguments for clang.
---@field constants? table<string, any> First values of globals, `const volatile` ones above all.
---@field maps? table<string, { max_entries: integer }> Sizes of maps.
---@field strict? boolean Turns fallbacks into refusals.

--- A loaded BPF object. Closing it closes its programs, their links, and its maps.
---@class perfbpf.Object: perfbpf.Handle
---@field name string
---@field programs table<string, perfbpf.Program>
---@field maps table<string, perfbpf.Map>
---@field globals table<string, any> Reads and writes the kernel's copy; a struct is written whole.
---@field notes string[]
---@field package native perfbpf.core.Object
---@field package owned table[]
---@field package strict boolean?
local Object = {}
local check_open = handle.define(Object, "object")

---@param value any
---@param what string
---@return string[]
local function check_flags(value, what)
  if type(value) ~= "string" then
    return check.texts(value, what, "each flag")
  end
  local flags = {}
  for word in check.text(value, what):gmatch("%S+") do
    flags[#flags + 1] = word
  end
  return flags
end

local RULES = {
  path = check.text, source = "string", bytes = "string", defines = "table", cflags = check_flags,
  constants = "table", maps = "table", strict = "boolean",
}

---@param options table
---@return { name: string, bytes: string, source: string? }?, string?, integer?, string? log
local function read_origin(options)
  local given = (options.path and 1 or 0) + (options.source and 1 or 0) + (options.bytes and 1 or 0)
  if given ~= 1 then
    check.raise("pb.load takes exactly one of path, source and bytes")
  end
  local origin = { name = options.path or "bytes", source = options.source, bytes = options.bytes }
  local is_source = options.source or options.path and options.path:find("%.c$")
  if not is_source and (options.defines or options.cflags) then
    check.raise("pb.load: defines and cflags are for C source; an object takes constants")
  end
  local message, code, log
  if options.path then
    local status = core.stat(options.path)
    if status and status.kind ~= "file" then
      return nil, ("cannot load %s: it is not a regular file"):format(options.path), errno.EINVAL
    end
    local contents
    contents, message, code = file.read(options.path)
    if not contents then
      return nil, message, code
    elseif is_source then
      origin.source = contents
    else
      origin.bytes = contents
    end
  end
  if origin.source then
    local clang = require "perfbpf.bpf.clang"
    origin.name = options.path or clang.SOURCE_NAME
    origin.bytes, message, code, log = clang.compile(origin.source, options)
  end
  if not origin.bytes then
    return nil, message, code, log
  end
  local fault = elf_check.fault(origin.bytes)
  if fault then
    return nil, ("cannot load %s: %s"):format(origin.name, fault), errno.ENOEXEC
  end
  return origin
end

--- The maps as the file declares them. Call it before loading, when libbpf drops any types that the
--- kernel refuses.
---@param native perfbpf.core.Object
---@param btf perfbpf.types.Btf?
---@return table[] declared by position
local function declared_maps(native, btf)
  local declared = {}
  for position = 1, math.maxinteger do
    local name, _, type, key_id, value_id, is_section, is_pinned = native:map(position)
    if not name then
      break
    end
    declared[position] = {
      name = name, position = position, is_ring = type == KINDS.ringbuf.number,
      is_section = is_section, is_pinned = is_pinned,
    }
    if btf and key_id > 0 then
      declared[position].key_type = btf:type(key_id)
    end
    if btf and value_id > 0 then
      declared[position].value_type = btf:type(value_id)
    end
  end
  return declared
end

---@param native perfbpf.core.Object
---@param declared table[]
---@param options table
---@return table<string, perfbpf.bpf.Variable>
local function configure(native, declared, options)
  local by_name, sections = {}, {}
  for position, map in ipairs(declared) do
    if map.is_section then
      sections[position] = map.value_type
      map.value_type = nil
    else
      by_name[map.name] = map
    end
  end
  for name, given in pairs(options.maps or {}) do
    local map = check.choice(name, "map", by_name)
    local count = check.options(given, "pb.load: maps." .. name,
      { max_entries = check.range(1, map.is_ring and 1 << 31 or 0xffffffff) }).max_entries
    if count then
      count = map.is_ring and ring_size.of_ring_buffer(count) or count
      assert(native:set_max_entries(map.position, count))
    end
  end
  local variables = globals.variables(sections)
  for name, value in pairs(options.constants or {}) do
    local variable = check.choice(name, "constant", variables)
    local bytes = globals.layout(variable):encode(value, name)
    native:set_initial(variable.section, variable.offset, bytes)
  end
  return variables
end

--- A table of handles that prints their names.
---@param noun string
---@return table
local function directory_of(noun)
  return setmetatable({}, {
    __tostring = function(self)
      return text.printable(noun .. "s: " .. table.concat(suggest.keys(self), ", "))
    end,
  })
end

--- Each map gets an fd of its own, and so outlives an object that the script drops.
---@param self perfbpf.Object
---@param declared table[]
---@param btf perfbpf.types.Btf?
---@return table<integer, perfbpf.Map>?, string?, integer?
local function adopt_maps(self, declared, btf)
  local by_position = {}
  for position, parts in ipairs(declared) do
    local _, shared_fd = self.native:map(position)
    if shared_fd >= 0 then
      local fd, message, code = core.bpf_duplicate(shared_fd)
      if not fd then
        return nil, message, code
      end
      local map
      map, message, code = Map.wrap {
        fd = fd, name = parts.name, btf = btf, foreign = parts.is_pinned,
        key_type = parts.key_type, value_type = parts.value_type,
      }
      if not map then
        return nil, message, code
      end
      by_position[position] = map
      self.owned[#self.owned + 1] = map
      if not parts.is_section then
        self.maps[parts.name] = map
      end
    end
  end
  return by_position
end

---@param self perfbpf.Object
---@return true?, string?, integer?
local function adopt_programs(self)
  for position = 1, math.maxinteger do
    local name, shared_fd, takes_stacks, section_name = self.native:program(position)
    if not name then
      break
    elseif shared_fd >= 0 then
      local fd, message, code = core.bpf_duplicate(shared_fd)
      if not fd then
        return nil, message, code
      end
      self.programs[name] = Program.new {
        fd = fd, name = name, section = section_name, takes_stacks = takes_stacks,
        type = assert(core.bpf_program_info(fd)).type, object = self, position = position,
        loaded_for = providers.event_of_section(section_name),
        attach_spec = section_name:find("^usdt") and section.attach_usdt or nil,
      }
      self.owned[#self.owned + 1] = self.programs[name]
    end
  end
  return true
end

--- Loads a BPF object from a file, from bytes or from C source.
---@param given perfbpf.LoadOptions
---@return perfbpf.Object? object
---@return string? message It leads with the offending source line, where there is one.
---@return integer? errno
---@return string? log The compiler's or the verifier's whole log.
function Object.load(given)
  local options = check.options(check.type(given, "pb.load: options", "table"), "pb.load", RULES)
  local origin, message, code, log = read_origin(options)
  if not origin then
    return nil, message, code, log
  end
  local short_name = text.base_name(options.path or "perfbpf"):match("^[^.]+") or "perfbpf"
  local native, _
  native, _, code, log = core.bpf_open_object(origin.bytes, short_name)
  if not native then
    return load_failure.explain(origin, code, log)
  end
  local guard <close> = handle.guard()
  local self = guard:hold(setmetatable({
    native = native, name = options.path or short_name, strict = options.strict, owned = { native },
    notes = {}, programs = directory_of("program"), maps = directory_of("map"),
  }, Object))
  local btf_bytes = native:btf()
  local btf = btf_bytes and btfs.open(btf_bytes)
  local declared = declared_maps(native, btf)
  local variables = configure(native, declared, options)
  local loaded
  loaded, _, code, log = native:load()
  if not loaded then
    return load_failure.explain(origin, code, log)
  end
  local maps
  maps, message, code = adopt_maps(self, declared, btf)
  if not maps then
    return nil, message, code
  end
  loaded, message, code = adopt_programs(self)
  if not loaded then
    return nil, message, code
  end
  self.globals = globals.view(variables, maps)
  guard:release()
  return self
end

--- Attaches every program whose SEC() name says where. With several, the link lists one link each.
---@param target? any
---@return perfbpf.Link? link
---@return string? message
---@return integer? errno
function Object:attach(target)
  local placed, unplaced = {}, {}
  for _, name in ipairs(suggest.keys(check_open(self).programs)) do
    if section.names_a_place(self.programs[name]) then
      placed[#placed + 1] = self.programs[name]
    else
      unplaced[#unplaced + 1] = ("'%s' (%s)"):format(name, refusal.way_to_attach(self.programs[name]))
    end
  end
  local sentence = ("object:attach() leaves out %s, as the section names no event")
    :format(table.concat(unplaced, ", "))
  if #placed == 0 then
    return nil, #unplaced > 0 and sentence or self.name .. " has no programs", errno.EINVAL
  elseif #unplaced > 0 then
    local allowed, message, code = notes.fallback(self.notes, self.strict, sentence)
    if not allowed then
      return nil, message, code
    end
  end
  return Link.gather(placed, function(program)
    return program:attach(target)
  end)
end

---@package
function Object:release()
  handle.close_all(self.owned)
end

---@package
---@return string
function Object:describe()
  return ("object %s\n  %s\n  %s\n  %s"):format(self.name, self.programs, self.maps, self.globals)
end

handle.enclose(Object, "attach")

return Object
