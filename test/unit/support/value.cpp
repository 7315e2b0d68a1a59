#include "support/value.h"

#include <algorithm>
#include <iomanip>
#include <ostream>

namespace millrace::test {

std::ostream& operator<<(std::ostream& out, const Value& value) {
  if (value == kNull) return out << "NULL";
  if (value == kUnfit) return out << "unfit";
  if (value.kind == Value::Kind::kWord) return out << value.word;
  out << '"' << std::hex << std::setfill('0');
  for (const uint8_t byte : value.bytes.substr(0, 64)) {
    if (std::isprint(byte) != 0) {
      out << static_cast<char>(byte);
    } else {
      out << "\\x" << std::setw(2) << int{byte};
    }
  }
  return out << std::dec << "\" (" << value.bytes.size() << " bytes)";
}

std::string from_hex(std::string_view hex) {
  std::string bytes;
  for (size_t i = 0; i < hex.size(); i += 2) {
    bytes += static_cast<char>(std::stoi(std::string(hex.substr(i, 2)), nullptr, 16));
  }
  return bytes;
}

Value varlena(std::string stored) {
  Value value(std::move(stored));
  value.kind = Value::Kind::kVarlena;
  return value;
}

Value interval(Word micros, int32_t days, int32_t months) {
  return image_of(micros) + image_of(days) + image_of(months);
}

Value wide(std::string_view text) {
  Int128 mantissa = 0;
  for (const char digit : text) {
    if (digit != '-' && digit != '.') mantissa = mantissa * 10 + (digit - '0');
  }
  const size_t point = text.find('.');
  const int scale = point == std::string_view::npos ? 0 : static_cast<int>(text.size() - point - 1);
  return image_of(cell_of({text[0] == '-' ? -mantissa : mantissa, scale}));
}

Value numeric(std::string_view text) {
  const bool negative = text[0] == '-';
  text.remove_prefix(negative ? 1 : 0);
  const size_t point = std::min(text.find('.'), text.size());
  const std::string whole = std::string(round_up(point, 4) - point, '0').append(text.substr(0, point));
  const std::string fraction(text.substr(std::min(point + 1, text.size())));
  const std::string places = whole + fraction + "000";

  std::vector<uint16_t> digits;
  int weight = static_cast<int>(whole.size() / 4) - 1;
  for (size_t i = 0; i + 4 <= places.size(); i += 4) {
    const int digit = std::stoi(places.substr(i, 4));
    if (digit == 0 && digits.empty()) {
      --weight;
    } else {
      digits.push_back(digit);
    }
  }
  while (!digits.empty() && digits.back() == 0) digits.pop_back();
  if (digits.empty()) weight = 0;

  const auto scale = static_cast<int>(fraction.size());
  std::string payload = scale <= 63 && weight >= -64 && weight <= 63
                            ? image_of<uint16_t>(0x8000 | (negative ? 0x2000 : 0) | scale << 7 | (weight & 0x7F))
                            : image_of<uint16_t>((negative ? 0x4000 : 0) | scale) + image_of<uint16_t>(weight);
  for (const uint16_t digit : digits) payload += image_of(digit);
  return payload;
}

Rows sorted(Rows rows) {
  std::sort(rows.begin(), rows.end());
  return rows;
}

Row read_row(const uint8_t* buffer, size_t at, std::span<const Shape> shapes) {
  Row row;
  row.reserve(shapes.size());
  for (const Shape shape : shapes) {
    const Word word = reinterpret_cast<const Word*>(buffer)[at++];
    if (shape == Shape::kWord || is_special(word)) {
      row.emplace_back(word);
    } else {
      row.emplace_back(std::string(reinterpret_cast<const char*>(buffer) + offset_of(word), size_of(word)));
    }
  }
  return row;
}

void write_rows(const Rows& rows, std::span<uint8_t> buffer) {
  auto* word = reinterpret_cast<Word*>(buffer.data());
  size_t heap = buffer.size();
  for (const Row& row : rows) {
    for (const Value& value : row) {
      heap -= round_up(value.bytes.size(), 8);
      std::memcpy(buffer.data() + heap, value.bytes.data(), value.bytes.size());
      *word++ = value.kind == Value::Kind::kWord ? value.word : offset_word(heap, value.bytes.size());
    }
  }
}

}  // namespace millrace::test
