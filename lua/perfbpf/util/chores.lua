-- Work that the library must do now and then while the script waits, such as emptying its own rings.
local chores = {}

--- How long a wait may last while there are chores.
chores.INTERVAL_MILLISECONDS = 25

---@type table<table, fun(subject: table)>
local enrolled = setmetatable({}, { __mode = "k" })

--- The chore is done until its subject is `closed` or collected.
---@generic T: table
---@param subject T
---@param chore fun(subject: T)
function chores.add(subject, chore)
  enrolled[subject] = chore
end

---@return boolean any whether there were any
function chores.run()
  if not next(enrolled) then
    return false
  end
  local subjects = {} -- a copy, as a chore may lead to new ones
  for subject in pairs(enrolled) do
    subjects[#subjects + 1] = not subject.closed and subject or nil
  end
  for _, subject in ipairs(subjects) do
    enrolled[subject](subject)
  end
  return subjects[1] ~= nil
end

return chores
