-- The program that Lua is measured on. It shares no code with the one that is profiled.

local text = assert(io.open(arg[1], "rb")):read(150000)

local function lzw(input)
  local codes, known, output, prefix = {}, 256, {}, ""
  for byte = 0, 255 do codes[string.char(byte)] = byte end
  for at = 1, #input do
    local letter = input:sub(at, at)
    if codes[prefix .. letter] then
      prefix = prefix .. letter
    else
      output[#output + 1] = codes[prefix]
      codes[prefix .. letter], known, prefix = known, known + 1, letter
    end
  end
  return output
end
print(#lzw(text:sub(1, 60000)))

local function distance(a, b)
  local above = {}
  for column = 0, #b do above[column] = column end
  for row = 1, #a do
    local current, letter = { [0] = row }, a:byte(row)
    for column = 1, #b do
      local change = above[column - 1] + (letter == b:byte(column) and 0 or 1)
      current[column] = math.min(change, above[column] + 1, current[column - 1] + 1)
    end
    above = current
  end
  return above[#b]
end

local records, previous = {}, ""
for line in text:gmatch("[^\n]+") do
  local indent, rest = line:match("^(%s*)(.*)$")
  local record = { indent = #indent, text = rest:upper(), marks = select(2, rest:gsub("%p", "")) }
  if #records < 60 then record.distance = distance(previous, line) end
  records[#records + 1], previous = record, line
end
table.sort(records, function(a, b) return a.text < b.text end)
local rows = {}
for _, record in ipairs(records) do
  rows[#rows + 1] = ("%q,%d,%d,%s"):format(record.text, record.indent, record.marks, record.distance)
end
print(#table.concat(rows, ";"))

local Particle = {}
Particle.__index = Particle

function Particle:attract(other)
  local dx, dy = other.x - self.x, other.y - self.y
  local force = 0.001 / (dx * dx + dy * dy + 0.1)
  self.vx, self.vy = self.vx + force * dx, self.vy + force * dy
end

local particles = {}
for number = 1, 20 do
  particles[number] = setmetatable({ x = number % 5 + 0.0, y = number / 7, vx = 0.0, vy = 0.0 }, Particle)
end
for _ = 1, 150 do
  for _, one in ipairs(particles) do
    for other = 1, #particles do one:attract(particles[other]) end
    one.x, one.y = one.x + one.vx, one.y + one.vy
  end
end
print(string.format("%.6f %.6f", particles[1].x, particles[20].y))

local function queens(size, row, columns, rising, falling)
  if row == size then return 1 end
  local found, free = 0, ~(columns | rising | falling) & ((1 << size) - 1)
  while free ~= 0 do
    local bit = free & -free
    found = found + queens(size, row + 1, columns | bit, (rising | bit) << 1, (falling | bit) >> 1)
    free = free ~ bit
  end
  return found
end
print(queens(10, 0, 0, 0, 0))
