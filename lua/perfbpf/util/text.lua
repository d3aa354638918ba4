-- Names come from other programs and may hold any bytes. These keep them text in every output.
local text = {}

---@param bytes string
---@return string
local function hexadecimal(bytes)
  return ("\\x%02x"):rep(#bytes):format(bytes:byte(1, -1))
end

--- Writes each byte that is not valid UTF-8 as \xNN.
---@param name string
---@return string
function text.valid(name)
  local parts, from = {}, 1
  while true do
    local _, bad = utf8.len(name, from)
    if not bad then
      return table.concat(parts) .. name:sub(from)
    end
    parts[#parts + 1] = name:sub(from, bad - 1) .. hexadecimal(name:sub(bad, bad))
    from = bad + 1
  end
end

--- One line of valid UTF-8 that neither a terminal nor an XML parser takes for anything else.
---@param name string
---@return string
function text.printable(name)
  if not name:find("[^ -~]") then
    return name
  end
  return (text.valid(name)
    :gsub("[\0-\31\127]", hexadecimal)
    :gsub("\xC2[\x80-\x9F]", hexadecimal)
    :gsub("\xEF\xBF[\xBE\xBF]", hexadecimal))
end

local LONGEST_PRINTED_NAME = 100

--- As `printable`, and short enough for a table.
---@param name string
---@return string
function text.abridge(name)
  name = text.printable(name)
  local beyond = utf8.offset(name, LONGEST_PRINTED_NAME + 1)
  return beyond and beyond <= #name and name:sub(1, beyond - 1) .. "..." or name
end

local ENTITIES = {
  ["<"] = "&lt;", [">"] = "&gt;", ["&"] = "&amp;", ['"'] = "&quot;", ["'"] = "&#39;",
}

---@param name string
---@return string
function text.xml(name)
  return (text.printable(name):gsub("[<>&\"']", ENTITIES))
end

return text
