-- Vendor names through libpfm4, in its own syntax ("skl::MEM_LOAD_RETIRED:L3_MISS:c=1") or in
-- perf's ("mem_load_retired.l3_miss:pp").
local core = require "perfbpf.native"
local describe = require "perfbpf.event.describe"
local errno = require "perfbpf.util.errno"
local modifiers = require "perfbpf.event.modifiers"
local specs = require "perfbpf.event.spec"

local libpfm = {}

local MOST_MODIFIER_PARTS = 8
local LEVELS = { "exclude_user", "exclude_kernel", "exclude_hv" }

---@param name string
---@return perfbpf.Attr?, string, integer
local function encode(name)
  local attr, full_name, cpu = core.pfm_encode(name)
  if not attr and name:find("-", 1, true) then
    attr, full_name, cpu = core.pfm_encode((name:gsub("%-", "_")))
  end
  -- Its parser of raw codes stops at the first stray letter, and would take "r1g" for "r1".
  if attr and full_name:find("^perf_raw::") then
    return nil, "event not found", errno.ENOENT
  end
  return attr, full_name, cpu
end

--- libpfm4 has unit masks such as I, S and E, and in its own syntax "e" is edge detection.
---@param name string
---@param part string its last part
---@return boolean
local function is_own_part(name, part)
  local attr, full_name = encode(name)
  if not attr then
    return false
  end
  local is_unit_mask = (full_name .. ":"):upper():find(":" .. part:upper() .. ":", 1, true)
  local is_edge_detection = part == "e" and not name:find(".", 1, true)
  return is_unit_mask ~= nil or is_edge_detection
end

---@param head string
---@return string name
---@return string rest perf's modifiers, which libpfm4 would refuse or misread
local function split_modifiers(head)
  local name, letters = head, ""
  for _ = 1, MOST_MODIFIER_PARTS do
    local before, part = name:match("^(.*[^:]):([^:]*)$")
    if not before or not modifiers.resemble(part) or is_own_part(name, part) then
      break
    end
    name, letters = before, part .. letters
  end
  return name, letters == "" and "" or ":" .. letters
end

--- libpfm4 excludes guests by default, and that is not what the name says.
---@param attr perfbpf.Attr
---@param name string
local function drop_defaults(attr, name)
  if not name:lower():find("[:.]m[gh]%f[^%w_]") then
    attr.exclude_guest, attr.exclude_host = false, false
  end
end

---@param attr perfbpf.Attr
---@param name string
---@param cpu integer
---@param context perfbpf.event.Context
---@return perfbpf.event.Spec
local function spec_of(attr, name, cpu, context)
  drop_defaults(attr, name)
  local spec = describe.spec_of(attr, context)
  local variant = spec.variants[1]
  spec.name = ""
  if cpu >= 0 then
    variant.cpus = { cpu }
  end
  if attr.exclude_user or attr.exclude_kernel or attr.exclude_hv then
    for _, level in ipairs(LEVELS) do
      specs.set(spec, level, attr[level])
    end
  end
  return spec
end

--- An event that libpfm4 knows but cannot encode gives a refusal, and any other name nothing.
---@param head string
---@param context perfbpf.event.Context
---@return { specs: perfbpf.event.Spec[], rest: string }? found
---@return string? problem
---@return integer? errno
function libpfm.find(head, context)
  if not core.has_libpfm() or head:find("[^%w_:.=-]") or head:find("[:.]$") then
    return nil
  end
  local name, rest = split_modifiers(head)
  local attr, message, cpu = encode(name)
  if attr then
    return { specs = { spec_of(attr, name, cpu, context) }, rest = rest }
  elseif cpu == errno.ENOENT then
    return nil
  end
  return nil, "libpfm4 says: " .. message, cpu
end

---@return table[]
local function present_pmus()
  return core.has_libpfm() and core.pfm_pmus() or {}
end

---@return string[]
function libpfm.pmus()
  local names = {}
  for index, pmu in ipairs(present_pmus()) do
    names[index] = pmu.name
  end
  return names
end

---@param rows { name: string, description: string }[]
---@param pmu table
local function add_events(rows, pmu)
  for _, event in ipairs(core.pfm_events(pmu.id) or {}) do
    local name = pmu.name .. "::" .. event.name
    if #event == 0 then -- it has no unit masks
      rows[#rows + 1] = { name = name, description = event.description }
    end
    for _, mask in ipairs(event) do
      rows[#rows + 1] = { name = name .. ":" .. mask.name, description = mask.description }
    end
  end
end

--- Every event and unit mask. An uncore unit comes in numbered, identical boxes; only box 0 is listed.
---@return { name: string, description: string }[]
function libpfm.all()
  local rows = {}
  for _, pmu in ipairs(present_pmus()) do
    local box = pmu.name:match("_unc_.-(%d+)$") or "0"
    if box == "0" then
      add_events(rows, pmu)
    end
  end
  return rows
end

return libpfm
