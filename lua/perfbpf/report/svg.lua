-- What the pictures share: text that fits, and the notes at their foot.
local text = require "perfbpf.report.text"

local svg = {}

local LETTERS_IN_NOTE, NOTE_ROW = 180, 17

svg.WIDTH, svg.MARGIN = 1200, 16

svg.STYLE = [[
text { font: 12px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #57606a }
#heading { font-size: 17px; font-weight: 600; fill: #1f2328 }
]]

---@param name string valid UTF-8
---@param room integer
---@return string
function svg.shorten(name, room)
  if utf8.len(name) <= room then
    return name
  end
  return room < 3 and "" or name:sub(1, utf8.offset(name, room) - 1) .. "\u{2026}"
end

---@param title string
---@return string markup
function svg.title(title)
  return text.xml(svg.shorten(text.printable(title), 80))
end

--- A colour between two others.
---@param from integer[] red, green and blue
---@param to integer[]
---@param position number from 0 to 1
---@return string
function svg.blend(from, to, position)
  local channels = {}
  for index = 1, 3 do
    channels[index] = math.floor(from[index] + (to[index] - from[index]) * position)
  end
  return ("#%02x%02x%02x"):format(table.unpack(channels))
end

---@param notes string[]
---@return string[]
local function wrap(notes)
  local lines = {}
  for _, note in ipairs(notes) do
    lines[#lines + 1] = "Note:"
    for word in text.printable(note):gmatch("[^ ]+") do
      local fits = #lines[#lines] + #word < LETTERS_IN_NOTE
      lines[fits and #lines or #lines + 1] = fits and lines[#lines] .. " " .. word or word
    end
  end
  return lines
end

---@param notes string[]
---@param top integer
---@return string markup
---@return integer bottom
function svg.notes(notes, top)
  local lines = wrap(notes)
  for index, line in ipairs(lines) do
    lines[index] = ('<text x="%d" y="%d">%s</text>')
      :format(svg.MARGIN, top + index * NOTE_ROW - 10, text.xml(line))
  end
  return table.concat(lines, "\n"), top + #lines * NOTE_ROW
end

return svg
