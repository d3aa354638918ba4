-- Names come from other programs and may hold any bytes. These keep them text in every output.
local text = {}

---@param bytes string
---@return string
local function hexadecimal(bytes)
  return ("\\x%02x"):rep(#bytes):format(bytes:byte(1, -1))
end

--- Two digits for each byte, as a build id is written.
---@param bytes string
---@return string
function text.hex(bytes)
  return (bytes:gsub(".", function(byte) return ("%02x"):format(byte:byte()) end))
end

--- What follows the last slash of a path.
---@param path string
---@return string
function text.base_name(path)
  return path:match("^.*/(.*)") or path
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

local LONGEST_WORD, LONGEST_MESSAGE = 512, 4000

---@param long string
---@param kept integer bytes at each end
---@return string
local function without_middle(long, kept)
  return long:sub(1, kept) .. "..." .. long:sub(-kept)
end

--- As `printable`, but it keeps its line ends and tabs, and any huge word loses its middle.
---@param lines string
---@return string
function text.lines(lines)
  if #lines > LONGEST_WORD then
    lines = lines:gsub("[^ \n]+", function(word) return #word > LONGEST_WORD and without_middle(word, 60) end)
  end
  return (lines:gsub("[^\t\n]+", text.printable))
end

--- As `lines`, for an error, a refusal or a note. A huge one keeps its subject and its remedy.
---@param message string
---@return string
function text.message(message)
  if #message > 16 * LONGEST_MESSAGE then
    message = without_middle(message, 2 * LONGEST_MESSAGE)
  end
  message = text.lines(message)
  return #message > LONGEST_MESSAGE and text.valid(without_middle(message, 300)) or message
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
