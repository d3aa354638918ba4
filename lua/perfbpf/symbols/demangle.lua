-- Readable names for C++ and Rust functions.
local core = require "perfbpf.native"

local demangle = {}

local RUST_ESCAPES = {
  SP = "@", BP = "*", RF = "&", LT = "<", GT = ">", LP = "(", RP = ")", C = ",",
}

---@param code string
---@return string?
local function rust_escape(code)
  local hexadecimal = code:match("^u(%x%x)$")
  return hexadecimal and string.char(tonumber(hexadecimal, 16)) or RUST_ESCAPES[code]
end

--- The name with its parameters, as c++filt gives it; other names come back unchanged.
---@param name string
---@return string
function demangle.full(name)
  local text = core.demangle(name)
  local rust = text and text:match("^(.*)::h" .. ("%x"):rep(16) .. "$")
  if rust then
    return (rust:gsub("%f[%w_]_%$", "$"):gsub("%.%.", "::"):gsub("%$(%w+)%$", rust_escape))
  end
  return text or name
end

--- The name without its parameter list, as perf shows it.
---@param name string
---@return string
function demangle.short(name)
  local text = demangle.full(name)
  if text == name then
    return name
  end
  text = text:gsub(" %[clone [^%]]*%]", "")
  -- Backwards, since the parameters are the last balanced parentheses.
  return (text:reverse():gsub("^[%l &]*%b)(", "", 1):reverse())
end

return demangle
