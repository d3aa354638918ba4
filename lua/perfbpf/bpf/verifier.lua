-- Finds, in a verifier's log, what went wrong and where.
local verifier = {}

local TAIL = 1 << 16

-- Lines that trace the verifier's walk, and do not give its verdict.
local TRACE = {
  "^%d+: ", "^; ", "^processed %d+ insns", "^verification time", "^stack depth", "^from %d+ to %d+",
  "^R%d+_?%w*=", "^%s*$", "^func#%d+", "^last_idx", "^regs=", "^mark_precise", "^parent ", "^ R%d",
  "^ frame%d", "^caller:", "^callee:", "^Live regs", "^%s+%d+%s*%d*: ",
}

local REMEDIES = {
  { "invalid mem access '[%w_]*or_null_?'", "test the pointer against NULL before using it" },
  { "invalid mem access 'scalar'", "read that address with bpf_probe_read_kernel or _user" },
  { "invalid mem access 'inv'", "read that address with bpf_probe_read_kernel or _user" },
  { "invalid bpf_context access", "this kind of program has no such field in its context" },
  { "GPL", 'add: char LICENSE[] SEC("license") = "Dual MIT/GPL";' },
  { "unbounded", "compare the index with a constant bound before using it" },
  { "invalid access to map value", "keep within the map's value_size, and compare any index with "
    .. "its array's length first" },
  { "infinite loop", "give the loop a constant bound" },
  { "program is too large", "shorten its loops, or split it" },
  { "unknown func", "this kernel does not offer that helper to this kind of program" },
  { "cannot use helper", "this kernel does not offer that helper to this kind of program" },
}

---@class perfbpf.bpf.Verdict
---@field reason string with the remedy, where one is known
---@field instruction integer? the last one that the verifier looked at
---@field text string? its source line
---@field file string?
---@field line integer?

---@param line string
---@return boolean
local function is_trace(line)
  for _, pattern in ipairs(TRACE) do
    if line:find(pattern) then
      return true
    end
  end
  return false
end

---@param log string
---@return perfbpf.bpf.Verdict
function verifier.verdict(log)
  local verdict, reasons = {}, {}
  for line in log:sub(-TAIL):gmatch("[^\n]+") do
    local instruction, source = line:match("^(%d+): %(%x%x%)"), line:match("^; (.*)")
    if instruction or line:find("^%d+: <invalid") then
      verdict.instruction, reasons = tonumber(instruction) or verdict.instruction, {}
    elseif source then
      -- Since Linux 6.9 the line ends with its place.
      local text, file, number = source:match("^(.*) @ (.*):(%d+)$")
      if (text or source):find("%S") then
        verdict.text, verdict.file, verdict.line = text or source, file, tonumber(number)
      end
    elseif not is_trace(line) then
      reasons[#reasons + 1] = line
    end
  end
  verdict.reason = table.concat(reasons, "; ", math.max(1, #reasons - 2))
  for _, known in ipairs(REMEDIES) do
    if verdict.reason:find(known[1]) then
      verdict.reason = verdict.reason .. "; " .. known[2]
      break
    end
  end
  return verdict
end

--- The message, led by the offending line.
---@param verdict perfbpf.bpf.Verdict
---@param name string the program's
---@return string
function verifier.message(verdict, name)
  local place = verdict.line and ("%s:%d: "):format(verdict.file, verdict.line) or ""
  local lead = place .. (verdict.text or ""):match("^%s*(.*)")
  return ("%sthe verifier refused program '%s': %s"):format(lead ~= "" and lead .. "\n  " or "",
    name, verdict.reason)
end

return verifier
