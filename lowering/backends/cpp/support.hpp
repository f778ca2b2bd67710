// What generated code calls. A line of `//:` and a name starts a part, which is copied into the
// namespace `lc` of each export that mentions `lc::` and that name. Parts use only earlier parts.

//: add
// Unsigned arithmetic wraps, where signed arithmetic would be undefined.
template <class T> T add(T a, T b) { return T(uint64_t(a) + uint64_t(b)); }

//: sub
template <class T> T sub(T a, T b) { return T(uint64_t(a) - uint64_t(b)); }

//: mul
template <class T> T mul(T a, T b) { return T(uint64_t(a) * uint64_t(b)); }

//: same
template <class T> T same(T a) { return a; }

//: abs
template <class T> T abs(T a) { return a > 0 || !std::is_signed_v<T> ? a : lc::sub<T>(0, a); }

//: min
template <class T> T min(T a, T b) { return b < a || a != a ? b : a; }

//: max
template <class T> T max(T a, T b) { return b > a || a != a ? b : a; }

//: floordiv
template <class T> T floordiv(T a, T b) {
    if (b == 0) return 0;
    if constexpr (std::is_signed_v<T>) {
        if (b == -1) return lc::sub<T>(0, a);
        if (a % b != 0 && (a < 0) != (b < 0)) return T(a / b - 1);
    }
    return T(a / b);
}

//: mod
template <class T> T mod(T a, T b) { return b == 0 ? 0 : lc::sub<T>(a, lc::mul<T>(lc::floordiv(a, b), b)); }

//: float_mod
inline double float_mod(double a, double b) {
    const double rest = std::fmod(a, b);
    return std::copysign(rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest, b);
}

//: float_floordiv
inline double float_floordiv(double a, double b) {
    if (b == 0) return a / b;
    const double rest = std::fmod(a, b);
    const double nearly = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    const double below = std::floor(nearly);
    return std::copysign(nearly - below > 0.5 ? below + 1 : below, a / b);
}

//: ipow
template <class T> T ipow(T base, T exponent) {
    T result = 1;
    for (; exponent > 0; exponent /= 2, base = lc::mul(base, base))
        if (exponent % 2) result = lc::mul(result, base);
    return result;
}

//: shl
template <class T> T shl(T a, T count) { return uint64_t(count) < 8 * sizeof a ? T(uint64_t(a) << count) : 0; }

//: shr
template <class T> T shr(T a, T count) {
    if (uint64_t(count) < 8 * sizeof a) return T(a >> count);
    return std::is_signed_v<T> ? T(a >> (8 * sizeof a - 1)) : 0;
}

//: clz
template <class T> T clz(T a) {
    return T(a ? __builtin_clzll(uint64_t(a) << (64 - 8 * sizeof a)) : 8 * sizeof a);
}

//: ctz
template <class T> T ctz(T a) { return T(a ? __builtin_ctzll(uint64_t(a)) : 8 * sizeof a); }

//: popcount
template <class T> T popcount(T a) { return T(__builtin_popcountll(std::make_unsigned_t<T>(a))); }

//: convert
// A float becomes an integer by truncating and saturating, and NaN becomes 0.
template <class To, class From> To convert(From a) {
    if constexpr (std::is_integral_v<To> && !std::is_same_v<To, bool>) {
        if (a != a) return 0;
        if (a <= From(std::numeric_limits<To>::min())) return std::numeric_limits<To>::min();
        if (a >= From(std::numeric_limits<To>::max())) return std::numeric_limits<To>::max();
    }
    return To(a);
}

//: bitcast
template <class To, class From> To bitcast(From a) {
    To result;
    std::memcpy(&result, &a, sizeof result);
    return result;
}

//: load
template <class T> T load(const void *base, int64_t offset) {
    std::conditional_t<std::is_same_v<T, bool>, uint8_t, T> value;  // any byte but 0 is true
    std::memcpy(&value, static_cast<const char *>(base) + offset, sizeof value);
    return T(value);
}

//: store
template <class T> void store(void *base, int64_t offset, T value) {
    std::memcpy(static_cast<char *>(base) + offset, &value, sizeof value);
}

//: Atomic
// C++17 has no atomic view of plain memory, so these use the built-ins of GCC and Clang.
template <class T, int order> struct Atomic {
    static constexpr int on_failure =
        order == __ATOMIC_RELEASE ? __ATOMIC_RELAXED : order == __ATOMIC_ACQ_REL ? __ATOMIC_ACQUIRE : order;
    T *place;

    Atomic(const void *base, int64_t offset)
        : place(reinterpret_cast<T *>(static_cast<char *>(const_cast<void *>(base)) + offset)) {}

    T load() {
        T old;
        __atomic_load(place, &old, order);
        return old;
    }
    void store(T value) { __atomic_store(place, &value, order); }
    T compare_exchange(T expected, T desired) {
        __atomic_compare_exchange(place, &expected, &desired, false, order, on_failure);
        return expected;
    }
    template <class Change> T update(Change change) {
        T old, changed;
        __atomic_load(place, &old, __ATOMIC_RELAXED);
        do changed = change(old);
        while (!__atomic_compare_exchange(place, &old, &changed, true, order, __ATOMIC_RELAXED));
        return old;
    }
    T exchange(T value) { return update([=](T) { return value; }); }
    T fetch_add(T value) {
        if constexpr (std::is_integral_v<T>) return __atomic_fetch_add(place, value, order);
        else return update([=](T old) { return old + value; });
    }
    T fetch_min(T value) { return update([=](T old) { return lc::min(old, value); }); }
    T fetch_max(T value) { return update([=](T old) { return lc::max(old, value); }); }
    T fetch_and(T value) { return __atomic_fetch_and(place, value, order); }
    T fetch_or(T value) { return __atomic_fetch_or(place, value, order); }
    T fetch_xor(T value) { return __atomic_fetch_xor(place, value, order); }
};

//: Text
// Writes to the message of a fault, as far as it has room, or else to the standard output.
struct Text {
    lc_fault *fault = nullptr;
    size_t size = 0;

    Text &put(const char *data, size_t count) {
        if (!fault) std::fwrite(data, 1, count, stdout);
        for (size_t i = 0; fault && i < count && size + 1 < sizeof fault->message; ++i)
            fault->message[size++] = data[i];
        return *this;
    }
    template <size_t count> Text &operator<<(const char (&literal)[count]) { return put(literal, count - 1); }
    template <class Piece> Text &operator<<(const Piece &piece) { return piece.write(*this), *this; }
};

//: fail
inline lc::Text fail(const char *type, const char *file, int32_t line) {
    lc_last_fault = {type, file, line, {0, 0, 0}, ""};
    lc_has_fault = true;
    return {&lc_last_fault};
}

//: Word
struct Word {
    const char *data;
    size_t size;

    template <size_t count> Word(const char (&literal)[count]) : data(literal), size(count - 1) {}
    void write(lc::Text &text) const { text.put(data, size); }
};

//: choose
template <class... Options> lc::Word choose(int64_t index, const Options &...options) {
    const lc::Word words[] = {options...};
    return words[index];
}

//: Spec
// A format specification of Python's.
struct Spec {
    char type = 0;
    int precision = -1, width = 0;
    lc::Word fill = " ";
    char align = '>', sign = '-', separator = 0;
    lc::Word prefix = "";
    bool drops_negative_zero = false;
};

//: Digits
struct Digits {
    lc::Spec spec;
    bool is_negative = false;
    int size = 0, whole = 0, group = 3;  // the first `whole` characters are separated into groups
    char data[448] = {};

    void write(lc::Text &text) const {
        const char sign = is_negative ? '-' : spec.sign == '-' ? 0 : spec.sign;
        const int separators = spec.separator && whole ? (whole - 1) / group : 0;
        const int padding = spec.width - (sign != 0) - int(spec.prefix.size) - size - separators;
        const int before = spec.align == '<' ? 0 : spec.align == '^' ? padding / 2 : padding;
        const auto pad = [&](int count) { while (count-- > 0) text << spec.fill; };
        if (spec.align != '=') pad(before);
        text.put(&sign, sign != 0) << spec.prefix;
        if (spec.align == '=') pad(before);
        for (int i = 0; i < size; ++i) {
            if (separators && 0 < i && i < whole && (whole - i) % group == 0) text.put(&spec.separator, 1);
            const bool is_raised = 'A' <= spec.type && spec.type <= 'Z' && 'a' <= data[i];
            const char shown = is_raised ? char(data[i] - 'a' + 'A') : data[i];
            text.put(&shown, 1);
        }
        pad(padding - before);
    }
};

//: integer
template <class T> lc::Digits integer(T value, lc::Spec spec = {}) {
    const unsigned base = spec.type == 'b' ? 2 : spec.type == 'o' ? 8 : (spec.type | 32) == 'x' ? 16 : 10;
    lc::Digits digits{spec, std::is_signed_v<T> && int64_t(value) < 0};
    uint64_t magnitude = digits.is_negative ? 0 - uint64_t(value) : uint64_t(value);
    digits.size = 1;
    for (uint64_t rest = magnitude; rest >= base; rest /= base) ++digits.size;
    for (int i = digits.size; i-- > 0; magnitude /= base) digits.data[i] = "0123456789abcdef"[magnitude % base];
    digits.whole = digits.size;
    digits.group = base == 10 ? 3 : 4;
    return digits;
}

//: general
// Python's `g`, or with `has_point` its format without a type. A precision of -1 is `repr`.
template <class T> char *general(char *out, T value, int precision, bool has_point) {
    char text[128] = {}, figures[128] = {}, *last = text + sizeof text - 1;
    const auto notation = std::chars_format::scientific;
    if (precision < 0) std::to_chars(text, last, value, notation);
    else std::to_chars(text, last, value, notation, precision - 1);
    const char *tail = text;
    int count = 0, exponent = 0;
    for (; *tail != 'e'; ++tail)
        if (*tail != '.') figures[count++] = *tail;
    while (count > 1 && figures[count - 1] == '0') --count;
    for (const char *digit = tail + 2; *digit; ++digit) exponent = 10 * exponent + *digit - '0';
    if (tail[1] == '-') exponent = -exponent;
    const bool is_plain = -4 <= exponent && exponent < (precision < 0 ? 16 : precision - has_point);
    const int point = is_plain ? exponent + 1 : 1;
    const int end = lc::max(count, point + (is_plain && has_point));
    for (int i = lc::min(0, point - 1); i < end; ++i) {
        if (i == point) *out++ = '.';
        *out++ = 0 <= i && i < count ? figures[i] : '0';
    }
    while (!is_plain && *tail) *out++ = *tail++;
    return out;
}

//: real
template <class T> lc::Digits real(T value, lc::Spec spec = {}) {
    if (spec.type == '%') value *= 100;
    lc::Digits digits{spec, std::signbit(value) && value == value};
    value = std::fabs(value);
    const char type = char(spec.type | 32);
    char *end = digits.data, *last = end + sizeof digits.data - 1;
    if (!std::isfinite(value)) std::memcpy(end, value == value ? "inf" : "nan", 3), end += 3;
    else if (!spec.type || type == 'g') end = lc::general(end, value, spec.precision, !spec.type);
    else if (type == 'e') end = std::to_chars(end, last, value, std::chars_format::scientific, spec.precision).ptr;
    else end = std::to_chars(end, last, value, std::chars_format::fixed, spec.precision).ptr;
    if (spec.type == '%') *end++ = '%';
    digits.size = int(end - digits.data);
    digits.whole = int(std::strspn(digits.data, "0123456789"));
    if (spec.drops_negative_zero && std::isfinite(value) && !std::strpbrk(digits.data, "123456789"))
        digits.is_negative = false;
    return digits;
}

//: address
inline int64_t address(const void *base, int64_t offset) { return int64_t(intptr_t(base)) + offset; }

//: pointer
inline void *pointer(int64_t address) { return reinterpret_cast<void *>(intptr_t(address)); }

//: copy
inline int64_t copy(int64_t to, int64_t from, int64_t size) {
    if (size) std::memmove(lc::pointer(to), lc::pointer(from), size_t(size));
    return to;
}

//: Arena
// Owns the arrays and containers of one call, and frees those that no frame's roots can reach.
struct Arena {
    struct Block {
        Block *next, *pending;
        int64_t size, stride, mask;  // of each item of `stride` words, `mask` says which are blocks
        bool is_marked;

        int64_t data() const { return (lc::address(this, 0) + 64 + 31) & -32; }  // the code assumes this
    };
    int64_t frame = 0, unused[5] = {}, last = 0;  // the generated code uses these two
    Block *blocks = nullptr;
    int64_t spent = 0, allowance = 0;

    ~Arena() { frame = 0, collect(); }

    uint64_t allocate(int64_t size, int64_t stride, int64_t mask) {
        if (spent + size > allowance + 65536) collect();
        Block *block = static_cast<Block *>(std::malloc(64 + 32 + size_t(size)));
        if (!block) return 0;
        *block = {blocks, nullptr, size, stride, mask, false};
        if (mask) std::memset(lc::pointer(block->data()), 0, size_t(size));
        blocks = block, last = block->data(), spent += size + 64;
        return uint64_t(lc::address(block, 0));
    }

    void collect() {
        Block *pending = nullptr;
        const auto word = [](int64_t at, int64_t n) { return lc::load<int64_t>(lc::pointer(at), 8 * n); };
        const auto mark = [&](int64_t owner) {
            Block *block = static_cast<Block *>(lc::pointer(owner));
            if (!owner || owner & 1 || block->is_marked) return;
            block->is_marked = true, block->pending = pending, pending = block;
        };
        spent = allowance = 0;
        for (int64_t at = frame; at; at = word(at, 0), allowance += 64)
            for (int64_t n = 0; n < word(at, 1); ++n) mark(word(at, 2 + n));
        while (Block *block = pending) {
            pending = block->pending, allowance += 64 + (block->mask ? block->size : 0);
            for (int64_t n = 0; block->mask && n < block->size / 8; ++n)
                if (block->mask >> n % block->stride & 1) mark(word(block->data(), n));
        }
        for (Block **link = &blocks; Block *block = *link;) {
            if (block->is_marked) block->is_marked = false, link = &block->next;
            else *link = block->next, std::free(block);
        }
    }
};
