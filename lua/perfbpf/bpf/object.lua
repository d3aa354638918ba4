-- BPF objects: programs, maps and globals that are loaded together.
local Link = require "perfbpf.bpf.link"
local Map = require "perfbpf.bpf.map"
local Program = require "perfbpf.bpf.program"
local btfs = require "perfbpf.types.btf"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local cures = require "perfbpf.bpf.object_cures"
local elf_check = require "perfbpf.bpf.elf_check"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local globals = require "perfbpf.bpf.globals"
local handle = require "perfbpf.util.handle"
local load_failure = require "perfbpf.bpf.load_failure"
local notes = require "perfbpf.util.notes"
local object_maps = require "perfbpf.bpf.object_maps"
local object_programs = require "perfbpf.bpf.object_programs"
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
---@field programs? table<string, boolean|perfbpf.ProgramSettings> Switches programs off or on, or says where
--- they attach. A key is a program's name, or a glob of names or of SEC() names, such as "fentry/*".
---@field maps? table<string, perfbpf.MapSettings|perfbpf.Map|false> By a map's name: what to change in it, an
--- existing map to use in its place, or `false` for a map that is not to be created.
---@field strict? boolean Turns fallbacks into refusals.

--- A loaded BPF object. Closing it closes its programs, their links, and its maps.
---@class perfbpf.Object: perfbpf.Handle
---@field name string
---@field programs table<string, perfbpf.Program> Those that were loaded, by name.
---@field maps table<string, perfbpf.Map>
---@field globals table<string, any> Reads and writes the kernel's copy; a struct is written whole.
---@field notes string[]
---@field package native perfbpf.core.Object
---@field package btf perfbpf.types.Btf? in which types are found by name
---@field package declared perfbpf.bpf.Declared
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
  constants = "table", programs = "table", maps = "table", strict = "boolean",
}

---@class perfbpf.bpf.Origin
---@field name string
---@field bytes string
---@field source string?
---@field with_types string? see `perfbpf.bpf.CompiledSource`

---@param options table
---@return perfbpf.bpf.Origin?, string?, integer?, string? log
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
  if options.path then
    local status = core.stat(options.path)
    if status and status.kind ~= "file" then
      return nil, ("cannot load %s: it is not a regular file"):format(options.path), errno.EINVAL
    end
    local contents, message, code = file.read(options.path)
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
    local compiled, message, code, log = clang.compile(origin.source, options)
    if not compiled then
      return nil, message, code, log
    end
    origin.bytes, origin.with_types = compiled.bytes, compiled.with_types
  end
  local fault = elf_check.fault(origin.bytes)
  if fault then
    return nil, ("cannot load %s: %s"):format(origin.name, fault), errno.ENOEXEC
  end
  return origin
end

--- Gives the globals their first values.
---@param self perfbpf.Object
---@param constants table
---@return table<string, perfbpf.bpf.Variable>
local function set_constants(self, constants)
  local sections = {}
  for position, map in ipairs(self.declared.maps) do
    if map.is_section then
      sections[position] = map.value_type
      map.value_type = nil
    end
  end
  local variables = globals.variables(sections)
  for name, value in pairs(constants) do
    local variable = check.choice(name, "constant", variables)
    local bytes = globals.layout(variable):encode(value, name)
    self.native:set_initial(variable.section, variable.offset, bytes)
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

--- The map gets an fd of its own, and so outlives an object that the script drops.
---@param self perfbpf.Object
---@param declared perfbpf.bpf.DeclaredMap
---@param shared_fd integer
---@return perfbpf.Map?, string?, integer?
local function wrap_map(self, declared, shared_fd)
  local fd, message, code = core.bpf_duplicate(shared_fd)
  if not fd then
    return nil, message, code
  end
  local map
  map, message, code = Map.wrap {
    fd = fd, name = declared.name, btf = self.btf, foreign = declared.is_pinned,
    key_type = declared.key_type, value_type = declared.value_type,
  }
  self.owned[#self.owned + 1] = map
  return map, message, code
end

---@param self perfbpf.Object
---@return table<integer, perfbpf.Map>? maps by position
---@return string?, integer?
local function adopt_maps(self)
  local by_position = {}
  for position, declared in ipairs(self.declared.maps) do
    local map, shared_fd = declared.shared, self.native:map(position).fd
    if map then
      map.only_lua_writes, map.btf = false, map.btf or self.btf
    elseif shared_fd >= 0 then
      local message, code
      map, message, code = wrap_map(self, declared, shared_fd)
      if not map then
        return nil, message, code
      end
    end
    by_position[position] = map
    if not declared.is_section then
      self.maps[declared.name] = map
    end
  end
  return by_position
end

---@param self perfbpf.Object
---@return true?, string?, integer?
local function adopt_programs(self)
  for position, declared in ipairs(self.declared.programs) do
    local loaded = assert(self.native:program(position))
    if loaded.fd >= 0 then
      local fd, message, code = core.bpf_duplicate(loaded.fd)
      if not fd then
        return nil, message, code
      end
      self.programs[declared.name] = Program.new {
        fd = fd, name = declared.name, section = declared.section, place = declared.place,
        type = assert(core.bpf_program_info(fd)).type, object = self, position = position,
        takes_stacks = loaded.takes_stacks, can_return_zero = loaded.can_return_zero,
        loaded_for = providers.event_of_section(declared.place),
        attach_spec = declared.kind:find("^usdt") and section.attach_usdt or nil,
      }
      self.owned[#self.owned + 1] = self.programs[declared.name]
    end
  end
  return true
end

---@param native perfbpf.core.Object?
---@return perfbpf.types.Btf?
local function btf_of(native)
  local bytes = native and native:btf()
  return bytes and btfs.open(bytes)
end

--- Reads what the object declares, and applies the options that change it.
---@param self perfbpf.Object
---@param origin perfbpf.bpf.Origin
---@param options table
---@return true?, string?, integer?
local function configure(self, origin, options)
  local native, own_btf = self.native, btf_of(self.native)
  local with_types <close> = origin.with_types and core.bpf_open_object(origin.with_types, "types")
  self.btf = btf_of(with_types) or own_btf
  local maps, programs = object_maps.declared(native, own_btf), object_programs.declared(native)
  self.declared = { maps = maps, programs = programs }
  local configured, message, code = object_maps.configure(native, maps, options.maps or {}, self.btf)
  if not configured then
    return nil, message, code
  end
  return object_programs.configure(native, programs, options.programs or {})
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
    return load_failure.explain(origin, nil, code, log)
  end
  local guard <close> = handle.guard()
  local self = guard:hold(setmetatable({
    native = native, name = options.path or short_name, strict = options.strict, owned = { native },
    notes = {}, programs = directory_of("program"), maps = directory_of("map"),
  }, Object))
  local done
  done, message, code = configure(self, origin, options)
  if not done then
    return nil, ("cannot load %s: %s"):format(origin.name, message), code
  end
  local variables = set_constants(self, options.constants or {})
  done, _, code, log = native:load()
  if not done then
    return load_failure.explain(origin, self.declared, code, log)
  end
  local maps
  maps, message, code = adopt_maps(self)
  if not maps then
    return nil, message, code
  end
  done, message, code = adopt_programs(self)
  if not done then
    return nil, message, code
  end
  self.globals = globals.view(variables, maps)
  guard:release()
  return self
end

--- A failure names the options that would let the other programs be attached.
---@param self perfbpf.Object
---@param program perfbpf.Program
---@param target any
---@param options any
---@return perfbpf.Link?, string?, integer?, string?
local function attach_one(self, program, target, options)
  local link, message, code, log = program:attach(target, options)
  local is_missing = code == errno.ENOENT
  if not link and (is_missing or target == nil) then
    local programs = self.declared.programs
    local cure = cures.for_program(programs, programs[program.position], is_missing)
    message = cure and message .. "\n  " .. cure or message
  end
  return link, message, code, log
end

--- Names the programs, with each remedy once.
---@param unplaced perfbpf.Program[]
---@return string
local function why_left_out(unplaced)
  local names_by_way, groups = {}, {}
  for _, program in ipairs(unplaced) do
    local way = refusal.way_to_attach(program)
    names_by_way[way] = names_by_way[way] or {}
    table.insert(names_by_way[way], "'" .. program.name .. "'")
  end
  for index, way in ipairs(suggest.keys(names_by_way)) do
    groups[index] = ("%s (%s)"):format(table.concat(names_by_way[way], ", "), way)
  end
  return ("object:attach() leaves out %s, as the section names no event"):format(table.concat(groups, ", "))
end

--- Attaches every program whose SEC() name or `attach_target` says where. With several programs, the link
--- is a list of their links, in the order of their names.
---@param target? any As `program:attach` takes it.
---@param options? perfbpf.AttachOptions For the programs on tracepoints, kprobes, uprobes and USDT probes.
---@return perfbpf.Link? link
---@return string? message
---@return integer? errno
function Object:attach(target, options)
  local placed, unplaced = {}, {}
  for _, name in ipairs(suggest.keys(check_open(self).programs)) do
    local program = self.programs[name]
    if not self.declared.programs[program.position].is_manual then
      if section.names_a_place(program) then
        placed[#placed + 1] = program
      else
        unplaced[#unplaced + 1] = program
      end
    end
  end
  local sentence = why_left_out(unplaced)
  if #placed == 0 then
    return nil, #unplaced > 0 and sentence or "the object has no programs to attach", errno.EINVAL
  elseif #unplaced > 0 then
    local allowed, message, code = notes.fallback(self.notes, self.strict, sentence)
    if not allowed then
      return nil, message, code
    end
  end
  local twins = object_programs.note_on_twins(placed)
  if twins then
    notes.add(self.notes, twins)
  end
  return Link.gather(placed, function(program)
    return attach_one(self, program, target, options)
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
