-- What the pictures share: a heading, text that fits, and the notes at their foot.
local text = require "perfbpf.util.text"

local svg = {}

local LETTERS_IN_TITLE, LETTERS_IN_NOTE, NOTE_ROW = 80, 180, 17

svg.WIDTH, svg.MARGIN = 1200, 16

local DOCUMENT = [[
<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 $width $height" width="100%">
<title>$title</title>
<style>text { font: 12px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #57606a }
#heading { font-size: 17px; font-weight: 600; fill: #1f2328 }
$style</style>
<rect width="$width" height="$height" fill="#fff"/>
<text id="heading" x="$margin" y="30">$title</text>
<text x="$margin" y="54">$subtitle</text>
$picture
$notes
</svg>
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
      if #lines[#lines] + #word < LETTERS_IN_NOTE then
        lines[#lines] = lines[#lines] .. " " .. word
      else
        lines[#lines + 1] = word
      end
    end
  end
  return lines
end

--- A whole document, around a picture's markup.
---@param about { title: string, subtitle: string, notes: string[] }
---@param style string
---@param picture string
---@param bottom integer of the picture
---@return string
function svg.document(about, style, picture, bottom)
  local lines = wrap(about.notes)
  for index, line in ipairs(lines) do
    lines[index] = ('<text x="%d" y="%d">%s</text>')
      :format(svg.MARGIN, bottom + index * NOTE_ROW - 10, text.xml(line))
  end
  return (DOCUMENT:gsub("%$(%l+)", {
    width = svg.WIDTH, height = bottom + #lines * NOTE_ROW, margin = svg.MARGIN, style = style,
    title = text.xml(svg.shorten(text.printable(about.title), LETTERS_IN_TITLE)),
    subtitle = text.xml(about.subtitle), picture = picture, notes = table.concat(lines, "\n"),
  }))
end

return svg
