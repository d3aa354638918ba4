-- From the name of a function to its probes, and to the way in which entries and returns are paired.
local errno = require "perfbpf.util.errno"
local library = require "perfbpf.event.sites.library"
local sites = require "perfbpf.event.sites"
local text = require "perfbpf.util.text"

local pairings = {}

--- Those of a name's functions that are paired in one way.
---@class perfbpf.tools.Pairing
---@field entries perfbpf.event.Spec
---@field returns perfbpf.event.Spec
---@field stacks? "one"|"many"|"go" for returns that are probed in place: what each thread runs on
---@field size integer of the largest function

---@param target perfbpf.system.Target
---@return perfbpf.system.CodeFile[]
local function programs_of(target)
  local programs = {}
  for _, file in ipairs(library.files_of(target)) do
    programs[#programs + 1] = file.is_program and file or nil
  end
  return programs
end

--- A name is "FILE:FUNCTION", "kprobe:FUNCTION", or a bare function of the target's program.
---@param name string
---@param options perfbpf.event.SiteOptions
---@return perfbpf.event.Spec[]? entries_and_returns
---@return string? message
---@return integer? errno
local function parse(name, options)
  local space, place = name:gsub("^([ku])retprobe:", "%1probe:"):match("^([ku])probe:(.*)$")
  space, place = space or "u", place or name
  if space == "u" and not place:gsub("::", ""):find(":") then
    options.files = programs_of(options.target)
    if not options.files[1] then
      return nil, ("'%s' names no file; write FILE:FUNCTION, as in './app:parse' or 'libc:malloc', "
        .. "or kprobe:FUNCTION for the kernel's"):format(name), errno.EINVAL
    end
    place = options.files[1].name:match("[^/:]*$") .. ":" .. place
  end
  local specs = {}
  for index, kind in ipairs { "probe:", "retprobe:" } do
    local spec, message, code = sites.parse(space .. kind .. place, options)
    if not spec then
      return nil, message, code
    end
    specs[index] = spec
  end
  return specs
end

--- Go's assembly need not keep its goroutine in a register, and seldom calls what could move its stack.
---@param site perfbpf.event.Site a return's
---@return "one"|"many"|"go"|nil
local function stacks_at(site)
  if not site.is_return then
    return nil
  elseif site.go then
    return site.go.is_compiled and site.go.passes == "registers" and "go" or "many"
  end
  return site.has_many_stacks and "many" or "one"
end

---@param spec perfbpf.event.Spec
---@return perfbpf.event.Spec
local function without_sites(spec)
  local copy = {}
  for field, value in pairs(spec) do
    copy[field] = value
  end
  copy.variants = {}
  return copy
end

---@param site perfbpf.event.Site
---@return string
local function function_of(site)
  return ("%s %s"):format(site.path, site.start)
end

--- One name may stand for several functions, of which only some can be probed in place.
---@param name string
---@param target perfbpf.system.Target
---@param returns perfbpf.Returns?
---@return perfbpf.tools.Pairing[]?, string?, integer?
function pairings.of(name, target, returns)
  local specs, message, code = parse(name, { target = target, returns = returns })
  if not specs then
    return nil, message, code
  end
  local list, by_stacks, by_function = {}, {}, {}
  for _, variant in ipairs(specs[2].variants) do
    local stacks, go = stacks_at(variant.site), variant.site.go
    if go and stacks ~= "go" and go.is_compiled ~= false then
      return nil, ("%s: its calls cannot be followed while their stacks move, as it has no register for its "
        .. "goroutine; build it with Go 1.18 or later"):format(text.printable(name)), errno.EOPNOTSUPP
    end
    local pairing = by_stacks[stacks or false]
    if not pairing then
      pairing = {
        entries = without_sites(specs[1]), returns = without_sites(specs[2]), stacks = stacks, size = 0,
      }
      list[#list + 1], by_stacks[stacks or false] = pairing, pairing
    end
    table.insert(pairing.returns.variants, variant)
    by_function[function_of(variant.site)] = pairing
    pairing.size = math.max(pairing.size, variant.site.size or 0)
  end
  for _, variant in ipairs(specs[1].variants) do
    -- A function that never returns has entries alone.
    table.insert((by_function[function_of(variant.site)] or list[1]).entries.variants, variant)
  end
  return list
end

return pairings
