#include "extension/compiler/values.h"

#include "extension/compiler/numeric.h"
#include "protocol/stored_numeric.h"

extern "C" {
#include "access/detoast.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
}

namespace millrace {
namespace {

Word sign_extend(Datum value, int length) {
  const int spare = 64 - 8 * length;
  return static_cast<Word>(static_cast<uint64_t>(value) << spare) >> spare;
}

Encoded encode_varlena(Datum value, Repr repr) {
  if (toast_raw_datum_size(value) > kMaxBytes) return {kUnfit};
  const varlena* stored = PG_DETOAST_DATUM_PACKED(value);
  const Bytes payload{as<const uint8_t>(VARDATA_ANY(stored)), static_cast<uint32_t>(VARSIZE_ANY_EXHDR(stored))};
  switch (repr.kind) {
    case Repr::kDecimal: return {decode_decimal(payload, repr.scale)};
    case Repr::kWide: {
      const Word word = decode_wide(payload, make<Cell>());
      return word == kUnfit ? Encoded{kUnfit} : Encoded{0, bytes_of(word)};
    }
    case Repr::kText: return {0, payload};
    default: return {0, Bytes{as<const uint8_t>(stored), static_cast<uint32_t>(VARSIZE_ANY(stored))}};
  }
}

}  // namespace

Form Repr::form() const {
  constexpr Form kForms[] = {Form::kInteger, Form::kFloat4,  Form::kInteger, Form::kDecimal,
                             Form::kWide,    Form::kPayload, Form::kCell,    Form::kVerbatim};
  return kForms[kind];
}

std::optional<NumericTypmod> numeric_typmod(int32 typmod) {
  if (typmod < VARHDRSZ) return std::nullopt;
  typmod -= VARHDRSZ;
  // The scale is a signed number of 11 bits.
  return NumericTypmod{typmod >> 16, (typmod & 0x3FF) - (typmod & 0x400)};
}

Repr repr_of(Oid type, int32 typmod) {
  type = getBaseTypeAndTypmod(type, &typmod);
  switch (type) {
    case FLOAT4OID: return {Repr::kFloat4};
    case FLOAT8OID: return {Repr::kFloat8};
    case INTERVALOID: return {Repr::kInterval};
    case TEXTOID:
    case JSONBOID:
    case VARCHAROID:
    case BPCHAROID:
    case BYTEAOID: return {Repr::kText};
    case NUMERICOID: {
      const std::optional<NumericTypmod> limits = numeric_typmod(typmod);
      const bool narrow = limits && limits->scale >= 0 && limits->scale <= kMaxDecimalScale && limits->precision <= 18;
      return narrow ? Repr{Repr::kDecimal, static_cast<uint8_t>(limits->scale)} : kWide;
    }
    default: {
      int16 length = 0;
      bool by_value = false;
      get_typlenbyval(type, &length, &by_value);
      if (length == -1 && get_typstorage(type) != TYPSTORAGE_PLAIN) return {Repr::kText};
      return {by_value ? Repr::kInteger : Repr::kVerbatim, 0, length};
    }
  }
}

Encoded encode(NullableDatum value, Repr repr) {
  if (value.isnull) return {kNull};
  const auto* pointer = as<const uint8_t>(DatumGetPointer(value.value));
  switch (repr.kind) {
    case Repr::kInteger: return {fit(sign_extend(value.value, repr.length))};
    case Repr::kFloat4: return {float_word(DatumGetFloat4(value.value))};
    case Repr::kFloat8: return {fit(float_word(DatumGetFloat8(value.value)))};
    case Repr::kInterval: return {0, Bytes{pointer, sizeof(Cell)}};
    case Repr::kVerbatim:
      if (repr.length == -1) break;
      return repr.length < 0 || repr.length > static_cast<int>(kMaxBytes)
                 ? Encoded{kUnfit}
                 : Encoded{0, Bytes{pointer, static_cast<uint32_t>(repr.length)}};
    default: break;
  }
  return encode_varlena(value.value, repr);
}

NullableDatum decode(Word word, Repr repr, const uint8_t* base) {
  if (word == kNull) return {0, true};
  const auto bytes = [&] { return base + offset_of(word); };
  switch (repr.kind) {
    case Repr::kInteger:
    case Repr::kFloat8: return {static_cast<Datum>(word), false};
    case Repr::kFloat4: return {Float4GetDatum(static_cast<float>(float_of(word))), false};
    case Repr::kDecimal: return {make_numeric(Exact(word), repr.scale), false};
    case Repr::kWide: {
      const Wide number = wide_of(*as<const Cell>(bytes()));
      return {make_numeric(Exact(number.mantissa), number.scale), false};
    }
    case Repr::kText:
      return {PointerGetDatum(cstring_to_text_with_len(as<const char>(bytes()), static_cast<int>(size_of(word)))),
              false};
    default: return {PointerGetDatum(bytes()), false};
  }
}

}  // namespace millrace
