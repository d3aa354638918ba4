-- Where a kprobe goes. The kernel looks the name up itself, so its symbol table, which is slow to
-- read, is consulted only to explain a refusal.
local errno = require "perfbpf.util.errno"
local kallsyms = require "perfbpf.symbols.kallsyms"
local place = require "perfbpf.event.sites.place"
local suggest = require "perfbpf.util.suggest"

local kernel_functions = {}

---@param request perfbpf.event.Request
---@return perfbpf.event.Site[]?, string?, integer?
function kernel_functions.find(request)
  local name, offset = place.split(request.name)
  if name and not name:find("^[%a_][%w_.:]*$") then
    return nil, "write a function, FUNCTION+OFFSET or an address", errno.EINVAL
  elseif request.returns and name and offset ~= 0 then
    return nil, "a return probe takes a function, without an offset", errno.EINVAL
  end
  return { { symbol = name, offset = offset } }
end

-- The padding before a function has a symbol of its own.
local PADDING = "^__pfx_"
local REFUSED_PLACE = {
  [errno.ENOENT] = true, [errno.EINVAL] = true, [errno.EILSEQ] = true, [errno.EADDRNOTAVAIL] = true,
}

---@param site perfbpf.event.Site
---@param code integer
---@return string? cause
function kernel_functions.explain(site, code)
  if not (site.symbol and REFUSED_PLACE[code]) then
    return nil
  end
  local all_names = kallsyms.names()
  if not all_names then
    return nil
  end
  local wanted, names, found = site.symbol:match("[^:]*$"), {}, 0
  for _, name in ipairs(all_names) do
    if name == wanted then
      found = found + 1
    elseif not name:find(PADDING) then
      names[#names + 1] = name
    end
  end
  if found == 0 then
    local hint = suggest.hint(wanted, names)
    return ("the kernel has no function '%s'%s"):format(wanted, hint)
  elseif found > 1 then
    return ("the kernel has %d functions named '%s'; give an address from /proc/kallsyms")
      :format(found, wanted)
  end
  return site.offset ~= 0 and "no instruction that may be probed starts at that offset"
    or "the kernel does not allow probes on that function; probe one of its callers"
end

return kernel_functions
