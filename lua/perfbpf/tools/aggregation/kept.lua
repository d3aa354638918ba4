-- Where an aggregation's numbers are kept: in the kernel, in maps for each layout of keys that a program
-- has, and in the script. The maps have two sides, so that one can be emptied while the other is filled.
local Map = require "perfbpf.bpf.map"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local handle = require "perfbpf.util.handle"
local map_entries = require "perfbpf.bpf.map_entries"
local notes = require "perfbpf.util.notes"
local pretty = require "perfbpf.util.pretty"
local stores = require "perfbpf.tools.aggregation.stores"
local totals = require "perfbpf.tools.aggregation.totals"
local unpacking = require "perfbpf.bpf.unpacking"

--- An aggregation's checked options.
---@class perfbpf.tools.Settings
---@field kind "count"|"sum"|"hist"
---@field max_keys integer
---@field steps? perfbpf.tools.Steps
---@field unit? string
---@field keys? string[]

--- The types of one use's keys, as the script sees them.
---@alias perfbpf.tools.KeyTypes { names: string[], where: string }

--- How one use lays its keys out in the kernel.
---@class perfbpf.tools.Layout
---@field nodes perfbpf.compiler.Node[]
---@field size integer
---@field signature string
---@field key_types perfbpf.tools.KeyTypes

---@alias perfbpf.tools.Part { sides: perfbpf.Map[][], readers: perfbpf.bpf.Unpacker[] }

---@class perfbpf.tools.Kept
---@field settings perfbpf.tools.Settings
---@field notes string[]
---@field settled perfbpf.tools.Totals what is no longer in the kernel, or never was
---@field key_types? perfbpf.tools.KeyTypes of the first use
---@field parts table<string, perfbpf.tools.Part> by the layout's signature
---@field labels table<integer|string, integer|string> constant keys and their numbers, both ways
---@field side_count integer
---@field side integer the one being filled
---@field switch? perfbpf.Map tells the programs which that is
---@field owned perfbpf.Map[]
---@field note_refusal fun(code: integer, is_new: boolean): string
local Kept = {}
Kept.__index = Kept

local FULL = "the aggregation is full, so hits of further keys are missing; raise max_keys, which is %d"
local BUSY = "hits are missing from the aggregation, as they interrupted another use of its map on their CPU"

---@param settings perfbpf.tools.Settings
---@param side_count integer 1 will do if it is read only once its programs have stopped
---@return perfbpf.tools.Kept
function Kept.new(settings, side_count)
  local self = {
    settings = settings, notes = pretty {}, settled = {}, parts = {}, labels = {}, side_count = side_count,
    side = 1,
    owned = {},
  }
  function self.note_refusal(code, is_new)
    local is_busy = code == errno.EBUSY or code == errno.EDEADLK
    local sentence = is_busy and BUSY or FULL:format(settings.max_keys)
    if is_new then
      notes.add(self.notes, sentence)
    end
    return sentence
  end
  return setmetatable(self, Kept)
end

---@param names string[]
---@return string
local function spell_types(names)
  return names[1] and ("the keys (%s)"):format(table.concat(names, ", ")) or "no keys"
end

--- Why a use does not suit the aggregation's options or its first use; nil if it does.
---@param first perfbpf.tools.KeyTypes
---@param use perfbpf.tools.KeyTypes
---@return string?
function Kept:find_fault(first, use)
  local given, expected = spell_types(use.names), spell_types(first.names)
  if given == expected then
    local named = #(self.settings.keys or {})
    return named > #use.names
      and ("the aggregation gets %s, but its option keys names %d"):format(given, named)
      or nil
  elseif use.where ~= first.where then
    return ("the aggregation gets %s here, but %s at %s; its keys must have the same types everywhere")
      :format(given, expected, first.where)
  end
  local may_be_false = use.names[1] == "boolean" or first.names[1] == "boolean"
  return ("the aggregation gets %s in some runs, and %s in others; %s"):format(expected, given,
    may_be_false and "false is a key, so to skip a hit write 'test and key or nil'"
    or "give a key one type, as with tostring(key)")
end

---@param text string
---@return integer
function Kept:label(text)
  local labels = self.labels
  if not labels[text] then
    labels[#labels + 1] = text
    labels[text] = #labels
  end
  return labels[text] --[[@as integer]]
end

--- Finds or makes the maps for a layout.
---@param layout perfbpf.tools.Layout
---@return perfbpf.tools.Part?, string?, integer?
function Kept:open_part(layout)
  if self.parts[layout.signature] then
    return self.parts[layout.signature]
  end
  local guard <close> = handle.guard()
  local part = { sides = {}, readers = {} }
  for side = 1, self.side_count do
    local maps, message, code =
      Map.open_all(stores[self.settings.kind].maps(layout.size, self.settings), guard)
    if not maps then
      return nil, ("cannot make room for %d keys of %d bytes; lower max_keys, or give the strings a smaller "
        .. "size: %s"):format(self.settings.max_keys, layout.size, message), code
    end
    part.sides[side] = maps
  end
  for index, node in ipairs(layout.nodes) do
    part.readers[index] = unpacking.reader(node, { notes = self.notes, labels = self.labels })
  end
  local held = guard:release()
  table.move(held, 1, #held, #self.owned + 1, self.owned)
  self.parts[layout.signature], self.key_types = part, self.key_types or layout.key_types
  return part
end

---@return perfbpf.Map?, string?, integer?
function Kept:open_switch()
  if not self.switch then
    local switch, message, code =
      Map.open { type = "array", name = "pb_side", value = "u64", max_entries = 1 }
    if not switch then
      return nil, message, code
    end
    self.switch, self.owned[#self.owned + 1] = switch, switch
  end
  return self.switch
end

--- Adds what one side of the maps holds to some totals.
---@param self perfbpf.tools.Kept
---@param side integer
---@param into perfbpf.tools.Totals
---@param take fun(map: perfbpf.Map): function walks a map's entries
local function gather(self, side, into, take)
  for _, part in pairs(self.parts) do
    stores[self.settings.kind].read(part.sides[side], take, function(bytes, value)
      local keys = {}
      for index, read in ipairs(part.readers) do
        keys[index] = read(bytes)
      end
      totals.add(into, keys, value)
    end)
  end
end

--- Has the links that fill it leave their notes.
function Kept:review()
  for _, map in ipairs(self.owned) do
    map:review_links()
  end
end

--- All that has been added. The caller must not change it.
---@return perfbpf.tools.Totals
function Kept:read()
  if not next(self.parts) then
    return self.settled
  end
  self:review()
  local all = totals.copy(self.settled)
  gather(self, self.side, all, map_entries.walk)
  return all
end

--- Turns the programs to the other side, and empties the first once no run can still be adding to it.
---@return perfbpf.tools.Totals
function Kept:take()
  local full = self.side
  if self.switch then
    self.side = full % 2 + 1
    assert(self.switch:set(0, self.side - 1))
    local has_waited, message = core.bpf_await_runs()
    if not has_waited then
      self.side = full
      assert(self.switch:set(0, full - 1))
      check.raise("drain: %s", message)
    end
  end
  gather(self, full, self.settled, map_entries.take)
  self:review()
  local taken = self.settled
  self.settled = {}
  return taken
end

--- Closes the maps. What they hold is gone.
function Kept:close()
  local owned = self.owned
  self.owned, self.parts, self.switch, self.side = {}, {}, nil, 1
  handle.close_all(owned)
end

--- Moves all that its stopped programs added into the script. Any later ones get maps with two sides.
function Kept:settle()
  self.settled = self:read()
  self:close()
  self.side_count = 2
end

return Kept
