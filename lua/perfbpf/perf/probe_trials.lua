-- Finds the instructions that the kernel cannot probe. It looks at one only when a process that is probed
-- maps the file, and if that is after the attaching, it keeps a refusal to itself. So a trial maps the file
-- in this process, and probes it here.
local core = require "perfbpf.native"
local elf = require "perfbpf.symbols.elf"
local errno = require "perfbpf.util.errno"
local handle = require "perfbpf.util.handle"
local linux = require "perfbpf.system.linux"
local text = require "perfbpf.util.text"

local probe_trials = {}

--- Puts a plain probe, which does nothing, on a site in this process. Gives a handle, or a refusal.
---@alias perfbpf.perf.Trial fun(attr: perfbpf.Attr): any, string?, integer?

local IS_TRIED = { uprobe = true, uretprobe = true } -- a USDT site is a no-op
local IS_ABOUT_INSTRUCTION = { [errno.ENOTSUPP] = true, [errno.ENOEXEC] = true, [errno.EINVAL] = true }
local START_SIZE = 4

-- A trial costs a wait, so the instructions with which most functions start or end get none.
local COMMONPLACE = {
  x86_64 = {
    "^\xf3\x0f\x1e\xfa", -- endbr64
    "^[\x40-\x4f]?[\x50-\x57\x63\x89\x8b\x8d\xb8-\xbf\xc7]", -- push, mov, lea
    "^[\x40-\x4f]?[\x01\x29\x31\x39\x3b\x80\x81\x83\x85]", -- add, sub, xor, cmp, test
    "^[\xc3\xe8\xe9\xeb]", -- ret, call, jmp
  },
  aarch64 = {
    "^...[\xa9\xb9\xf9]", -- stp, ldp, str, ldr
    "^...[\x2a\x52\x71\x91\xaa\xd1\xd2\xf1]", -- mov, add, sub, cmp
    "^...[\x14\x17\x90\xb0\xd0\xf0]", "^\xc0\x03\x5f\xd6", -- b, adrp, ret
  },
}

---@param file perfbpf.symbols.Elf
---@param offset integer
---@return boolean
local function is_commonplace(file, offset)
  local code = file:read(offset, START_SIZE) or ""
  for _, pattern in ipairs(COMMONPLACE[linux.architecture()] or {}) do
    if code:find(pattern) then
      return true
    end
  end
  return false
end

---@type perfbpf.perf.Trial
local function try_perf_event(attr)
  local plain = core.attr()
  plain.type, plain.uprobe_path, plain.probe_offset = attr.type, attr.uprobe_path, attr.probe_offset
  plain.disabled = true
  return core.perf_event_open(plain, 0, -1, nil, 0)
end

--- The sites whose instructions the kernel refuses. Any other failure is left for the real probe to meet.
---@param specs perfbpf.event.Spec[]
---@param guard perfbpf.Guard takes what the trials open
---@param try? perfbpf.perf.Trial in place of a perf event
---@return { spec: perfbpf.event.Spec, variant: perfbpf.event.Variant, errno: integer }[]
function probe_trials.find_refused(specs, guard, try)
  local list, files, mappings = {}, {}, {}
  for _, spec in ipairs(specs) do
    for _, variant in ipairs(IS_TRIED[spec.kind] and spec.variants or {}) do
      local path = variant.attr.uprobe_path --[[@as string]]
      if type(path) == "string" then
        files[path] = files[path] or guard:hold(elf.open(path))
      end
      if files[path] and not is_commonplace(files[path], variant.attr.probe_offset) then
        mappings[path] = mappings[path] or guard:hold(core.map_probed_file(path))
        local _, _, code = guard:hold((try or try_perf_event)(variant.attr))
        if IS_ABOUT_INSTRUCTION[code] then
          list[#list + 1] = { spec = spec, variant = variant, errno = code }
        end
      end
    end
  end
  return list
end

--- A sentence for each of the open events that has a site where it cannot fire.
---@param specs perfbpf.event.Spec[]
---@return string[]
function probe_trials.notes_on(specs)
  local guard <close> = handle.guard()
  local sentences = {}
  for index, refused in ipairs(probe_trials.find_refused(specs, guard)) do
    sentences[index] = text.printable(("'%s' never fires at offset %#x, as the kernel cannot probe the "
      .. "instruction there; try the next one, with FUNCTION+OFFSET")
      :format(refused.spec.name, refused.variant.attr.probe_offset))
  end
  return sentences
end

return probe_trials
