-- Finds the prototype and the places of arguments at a probe's site: in DWARF for a file, and in BTF for
-- the kernel. It tells the compiler which other sites can share the code that reads them.
local ARCHITECTURES = require "perfbpf.compiler.registers"
local arguments = require "perfbpf.compiler.arguments"
local conventions = require "perfbpf.compiler.conventions"
local linux = require "perfbpf.system.linux"
local text = require "perfbpf.util.text"
local values = require "perfbpf.compiler.values"

local signatures = {}

local WORD = 8

--- Keeps a file's DWARF for the other sites in it.
---@type table<perfbpf.event.Variant, perfbpf.symbols.DebugInfo>
local kept = setmetatable({}, { __mode = "k" })

--- Calls `use` with the open file of a site, its DWARF, and the address that was named.
---@generic T
---@param variant perfbpf.event.Variant
---@param use fun(file: perfbpf.symbols.Elf, info: perfbpf.symbols.DebugInfo, address: integer): T?, string?
---@return T?, string?
local function with_dwarf(variant, use)
  local site, path = variant.site or {}, variant.attr.uprobe_path --[[@as string]]
  local root = path:match("^/proc/%d+/root%f[/]")
  local file <close>, message = require("perfbpf.symbols.elf").open(path, { root = root })
  if not file then
    return nil, message
  end
  local info, reason = require("perfbpf.symbols.debug_info").of(file)
  if not info then
    return nil, reason
  end
  kept[variant] = info
  return use(file, info, file:address_of(site.start or variant.attr.probe_offset) or 0)
end

---@param variant perfbpf.event.Variant
---@return perfbpf.compiler.Signature?, string?
function signatures.in_kernel(variant)
  local symbol, arch = variant.attr.kprobe_func, linux.architecture()
  if not symbol or variant.attr.probe_offset ~= 0 then
    return nil, "BTF tells where arguments are only at a function's start, which is given by its name"
  elseif symbol:find(".", 1, true) then
    return nil, ("%s is a copy that the compiler has made, whose arguments BTF does not describe")
      :format(symbol)
  elseif not ARCHITECTURES[arch] then
    return nil, "arguments have names only on x86-64 and arm64"
  end
  local module, name = symbol:match("^(.*):(.*)$")
  local prototype, message = require("perfbpf.types.kernel").prototype(name or symbol, module)
  if not prototype then
    return nil, message
  end
  return {
    prototype = prototype, places = conventions.arguments(prototype, arch), space = "kernel",
    result = prototype.result and conventions.result(prototype.result, arch),
  }
end

---@param variant perfbpf.event.Variant
---@return perfbpf.compiler.Signature?, string?
function signatures.in_file(variant)
  return with_dwarf(variant, function(file, info, address)
    local go = variant.site and variant.site.go
    return require("perfbpf.symbols.arguments").at(info, file, address, go and go.passes)
  end)
end

--- A trampoline gives a wide argument two words. A raw tracepoint gives each one.
---@param prototype perfbpf.Prototype
---@param is_trampoline boolean
---@return perfbpf.compiler.Signature
function signatures.in_words(prototype, is_trampoline)
  local function in_words(size, first)
    local where = {}
    for offset = 0, (is_trampoline and size or 1) - 1, WORD do
      where[#where + 1] = {
        offset = offset, size = math.min(WORD, size - offset), word = first + #where, addend = 0,
      }
    end
    return where
  end
  local places, used = {}, 0
  for index, parameter in ipairs(prototype.parameters) do
    places[index] = in_words(parameter.type.size, used + 1)
    used = used + #places[index]
  end
  local result = prototype.result and in_words(math.min(prototype.result.size, WORD), 1)
  return { prototype = prototype, places = places, result = result, space = "kernel" }
end

--- What has been found for each site: its signature, and its types by their names.
---@type table<perfbpf.event.Variant, table<any, { found: any, message: string? }>>
local answers = setmetatable({}, { __mode = "k" })

---@param variant perfbpf.event.Variant
---@param question any
---@param find fun(): any, string?
---@return any found
---@return string? message
local function remembered(variant, question, find)
  answers[variant] = answers[variant] or {}
  if not answers[variant][question] then
    local found, message = find()
    answers[variant][question] = { found = found, message = message }
  end
  return answers[variant][question].found, answers[variant][question].message
end

---@param lowering perfbpf.compiler.Lowering
---@param what string
local function refuse_without_event(lowering, what)
  lowering.needs_event = true
  lowering:refuse("%s depends on the function that is probed; use pb.probe(event, fn), or k.arg(n)", what)
end

---@class perfbpf.bpf.NamedSite
---@field spec? perfbpf.event.Spec
---@field variant? perfbpf.event.Variant
---@field peers? table the sites that are probed with it, as a provider is given them
---@field find perfbpf.bpf.SignatureFinder
---@field keys table<string, perfbpf.compiler.SiteKey> one for each name, however often that is lowered

--- Lowers `ctx[name]`. A name that only some of the functions have is nil for the others.
---@param lowering perfbpf.compiler.Lowering
---@param site perfbpf.bpf.NamedSite
---@param name string
---@return perfbpf.compiler.Value
function signatures.lower(lowering, site, name)
  if not (site.spec and site.variant) then
    return refuse_without_event(lowering, "ctx." .. name)
  end
  local function signature_at(spec, variant)
    return remembered(variant, signatures, function() return site.find(spec, variant) end)
  end
  local signature, message = signature_at(site.spec, site.variant)
  if not signature then
    lowering:refuse("ctx.%s is not known at %s: %s. %s needs no names", name, text.printable(site.spec.name),
      text.printable(message or ""), name == "retval" and "k.retval()" or "k.arg(n)")
  end
  local has_returned = lowering.context.result ~= nil
  site.keys[name] = site.keys[name] or function(spec, variant)
    local other = signature_at(spec, variant)
    return other and arguments.key(arguments.meaning(other, name, has_returned)) or "unknown"
  end
  lowering:depends_on(site.keys[name])
  local peers = site.peers or {}
  if not arguments.meaning(signature, name, has_returned) then
    for _, peer in ipairs(peers.all or peers) do
      local other = signature_at(peer.spec, peer.variant)
      if other and arguments.meaning(other, name, has_returned) then
        lowering.absence_hint = ", or from an argument that this event lacks"
        return values.ABSENT
      end
    end
  end
  return arguments.lower(lowering, signature, name)
end

--- A type of the probed file's, for `k.user_cast`.
---@param lowering perfbpf.compiler.Lowering
---@param spec? perfbpf.event.Spec
---@param variant? perfbpf.event.Variant
---@param name string
---@return perfbpf.Type?, string?
function signatures.user_type(lowering, spec, variant, name)
  if not (spec and variant) then
    return refuse_without_event(lowering, "the type " .. name)
  end
  local function type_at(other)
    return remembered(other, name, function()
      return with_dwarf(other, function(_, info, address) return info:type(name, address) end)
    end)
  end
  lowering:depends_on(function(_, other)
    local described = type_at(other)
    return arguments.key(described and { type = described, where = {} })
  end)
  local described, message = type_at(variant)
  return described, message and text.printable(message)
end

return signatures
