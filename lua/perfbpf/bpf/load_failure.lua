-- Turns libbpf's log of a failed load into a message.
local core = require "perfbpf.native"
local cures = require "perfbpf.bpf.object_cures"
local errno = require "perfbpf.util.errno"
local refusal = require "perfbpf.bpf.refusal"
local verifier = require "perfbpf.bpf.verifier"

local load_failure = {}

--- Older kernels log a line's text but not its number, which the source may still tell.
---@param source string
---@param text string
---@return integer?
local function find_line(source, text)
  local wanted, found, number = text:match("^%s*(.*)"), nil, 0
  for line in source:gmatch("([^\n]*)\n?") do
    number = number + 1
    if line:match("^%s*(.*)") == wanted then
      if found then
        return nil
      end
      found = number
    end
  end
  return found
end

---@param log string
---@return string
local function first_complaints(log)
  local lines = {}
  for line in log:gmatch("libbpf: ([^\n]*)") do
    local is_chatter = line:find("skipping") or line:find("^failed to load object")
      or line:find("^Error in bpf_object__probe_loading") or line:find("RLIMIT_MEMLOCK")
      or line:find("^permission error while running as root") -- a guess, made for every EPERM
      or line:find("Retrying without BTF") or line:find("^prog '[^']*': failed to load: ")
      or line:find("failed to prepare load attributes") or line:find("BEGIN PROG LOAD LOG")
    if not is_chatter and #lines < 2 then
      lines[#lines + 1] = line:gsub(": ERROR: strerror_r.*", "") -- for an errno that only the kernel has
    end
  end
  return #lines > 0 and " (" .. table.concat(lines, "; ") .. ")" or ""
end

local REMEDIES = {
  [errno.ESRCH] = function()
    return core.stat("/sys/kernel/btf/vmlinux")
      and "it needs a type or a function that this kernel lacks; check the name"
      or "it needs the kernel's BTF, which this one lacks (CONFIG_DEBUG_INFO_BTF=y)"
  end,
}

---@param origin perfbpf.bpf.Origin
---@param code integer
---@param log string
---@return string
local function cause(origin, code, log)
  local name, start = log:match("prog '([^']*)': %-%- BEGIN PROG LOAD LOG %-%-\n()")
  local verdict = name and verifier.verdict(log:sub(start, (log:find("-- END PROG", start, true) or 0) - 1))
  if not verdict or verdict.reason == "" then
    local remedies = log:find(cures.PIN_FAILURE) and refusal.PIN_REMEDIES or REMEDIES
    local _, message = refusal.of(("cannot load %s%s"):format(origin.name, first_complaints(log)),
      code, remedies)
    local needs_btf = log:find("BTF is required", 1, true)
    return message .. (needs_btf and "; compile it with -g" or "")
  end
  if origin.source and verdict.text then
    verdict.line = verdict.line or find_line(origin.source, verdict.text)
    if not verdict.file or verdict.file == require("perfbpf.bpf.clang").SOURCE_NAME then
      verdict.file = origin.name
    end
  end
  return verifier.message(verdict, name)
end

---@param origin perfbpf.bpf.Origin
---@param declared perfbpf.bpf.Declared? nil if the object could not be opened
---@param code integer?
---@param log string?
---@return nil, string, integer, string
function load_failure.explain(origin, declared, code, log)
  log, code = log or "", code or errno.EINVAL
  local cure = declared and cures.for_load(declared, code, log)
  return nil, cause(origin, code, log) .. (cure and "\n  " .. cure or ""), code, log
end

return load_failure
