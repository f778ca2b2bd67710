# Written by `python -m tests.project.test_typing`.
from typing import Any, Generic, Literal, TypeVar

from luisa_lang.types.vector import Vector

_T = TypeVar("_T")
_N = TypeVar("_N")

POSITIONS: dict[str, tuple[int, ...]]

class _One:
    def __get__(self, vector: Swizzles[_T], owner: type | None = None) -> _T: ...
    def __set__(self, vector: Swizzles[Any], value: float) -> None: ...

class _Several(Generic[_N]):
    def __get__(self, vector: Swizzles[_T], owner: type | None = None) -> Vector[_T, _N]: ...
    def __set__(self, vector: Swizzles[Any], value: Vector[Any, _N] | tuple[float, ...] | float) -> None: ...

_1: _One
_2: _Several[Literal[2]]
_3: _Several[Literal[3]]
_4: _Several[Literal[4]]

# fmt: off
class Swizzles(Generic[_T]):
    x = y = z = w = r = g = b = a = _1
    xx = xy = xz = xw = yx = yy = yz = yw = zx = zy = zz = zw = wx = wy = wz = ww = _2
    rr = rg = rb = ra = gr = gg = gb = ga = br = bg = bb = ba = ar = ag = ab = aa = _2
    xxx = xxy = xxz = xxw = xyx = xyy = xyz = xyw = xzx = xzy = xzz = xzw = xwx = xwy = xwz = xww = _3
    yxx = yxy = yxz = yxw = yyx = yyy = yyz = yyw = yzx = yzy = yzz = yzw = ywx = ywy = ywz = yww = _3
    zxx = zxy = zxz = zxw = zyx = zyy = zyz = zyw = zzx = zzy = zzz = zzw = zwx = zwy = zwz = zww = _3
    wxx = wxy = wxz = wxw = wyx = wyy = wyz = wyw = wzx = wzy = wzz = wzw = wwx = wwy = wwz = www = _3
    rrr = rrg = rrb = rra = rgr = rgg = rgb = rga = rbr = rbg = rbb = rba = rar = rag = rab = raa = _3
    grr = grg = grb = gra = ggr = ggg = ggb = gga = gbr = gbg = gbb = gba = gar = gag = gab = gaa = _3
    brr = brg = brb = bra = bgr = bgg = bgb = bga = bbr = bbg = bbb = bba = bar = bag = bab = baa = _3
    arr = arg = arb = ara = agr = agg = agb = aga = abr = abg = abb = aba = aar = aag = aab = aaa = _3
    xxxx = xxxy = xxxz = xxxw = xxyx = xxyy = xxyz = xxyw = xxzx = xxzy = xxzz = xxzw = xxwx = xxwy = _4
    xxwz = xxww = xyxx = xyxy = xyxz = xyxw = xyyx = xyyy = xyyz = xyyw = xyzx = xyzy = xyzz = xyzw = _4
    xywx = xywy = xywz = xyww = xzxx = xzxy = xzxz = xzxw = xzyx = xzyy = xzyz = xzyw = xzzx = xzzy = _4
    xzzz = xzzw = xzwx = xzwy = xzwz = xzww = xwxx = xwxy = xwxz = xwxw = xwyx = xwyy = xwyz = xwyw = _4
    xwzx = xwzy = xwzz = xwzw = xwwx = xwwy = xwwz = xwww = yxxx = yxxy = yxxz = yxxw = yxyx = yxyy = _4
    yxyz = yxyw = yxzx = yxzy = yxzz = yxzw = yxwx = yxwy = yxwz = yxww = yyxx = yyxy = yyxz = yyxw = _4
    yyyx = yyyy = yyyz = yyyw = yyzx = yyzy = yyzz = yyzw = yywx = yywy = yywz = yyww = yzxx = yzxy = _4
    yzxz = yzxw = yzyx = yzyy = yzyz = yzyw = yzzx = yzzy = yzzz = yzzw = yzwx = yzwy = yzwz = yzww = _4
    ywxx = ywxy = ywxz = ywxw = ywyx = ywyy = ywyz = ywyw = ywzx = ywzy = ywzz = ywzw = ywwx = ywwy = _4
    ywwz = ywww = zxxx = zxxy = zxxz = zxxw = zxyx = zxyy = zxyz = zxyw = zxzx = zxzy = zxzz = zxzw = _4
    zxwx = zxwy = zxwz = zxww = zyxx = zyxy = zyxz = zyxw = zyyx = zyyy = zyyz = zyyw = zyzx = zyzy = _4
    zyzz = zyzw = zywx = zywy = zywz = zyww = zzxx = zzxy = zzxz = zzxw = zzyx = zzyy = zzyz = zzyw = _4
    zzzx = zzzy = zzzz = zzzw = zzwx = zzwy = zzwz = zzww = zwxx = zwxy = zwxz = zwxw = zwyx = zwyy = _4
    zwyz = zwyw = zwzx = zwzy = zwzz = zwzw = zwwx = zwwy = zwwz = zwww = wxxx = wxxy = wxxz = wxxw = _4
    wxyx = wxyy = wxyz = wxyw = wxzx = wxzy = wxzz = wxzw = wxwx = wxwy = wxwz = wxww = wyxx = wyxy = _4
    wyxz = wyxw = wyyx = wyyy = wyyz = wyyw = wyzx = wyzy = wyzz = wyzw = wywx = wywy = wywz = wyww = _4
    wzxx = wzxy = wzxz = wzxw = wzyx = wzyy = wzyz = wzyw = wzzx = wzzy = wzzz = wzzw = wzwx = wzwy = _4
    wzwz = wzww = wwxx = wwxy = wwxz = wwxw = wwyx = wwyy = wwyz = wwyw = wwzx = wwzy = wwzz = wwzw = _4
    wwwx = wwwy = wwwz = wwww = rrrr = rrrg = rrrb = rrra = rrgr = rrgg = rrgb = rrga = rrbr = rrbg = _4
    rrbb = rrba = rrar = rrag = rrab = rraa = rgrr = rgrg = rgrb = rgra = rggr = rggg = rggb = rgga = _4
    rgbr = rgbg = rgbb = rgba = rgar = rgag = rgab = rgaa = rbrr = rbrg = rbrb = rbra = rbgr = rbgg = _4
    rbgb = rbga = rbbr = rbbg = rbbb = rbba = rbar = rbag = rbab = rbaa = rarr = rarg = rarb = rara = _4
    ragr = ragg = ragb = raga = rabr = rabg = rabb = raba = raar = raag = raab = raaa = grrr = grrg = _4
    grrb = grra = grgr = grgg = grgb = grga = grbr = grbg = grbb = grba = grar = grag = grab = graa = _4
    ggrr = ggrg = ggrb = ggra = gggr = gggg = gggb = ggga = ggbr = ggbg = ggbb = ggba = ggar = ggag = _4
    ggab = ggaa = gbrr = gbrg = gbrb = gbra = gbgr = gbgg = gbgb = gbga = gbbr = gbbg = gbbb = gbba = _4
    gbar = gbag = gbab = gbaa = garr = garg = garb = gara = gagr = gagg = gagb = gaga = gabr = gabg = _4
    gabb = gaba = gaar = gaag = gaab = gaaa = brrr = brrg = brrb = brra = brgr = brgg = brgb = brga = _4
    brbr = brbg = brbb = brba = brar = brag = brab = braa = bgrr = bgrg = bgrb = bgra = bggr = bggg = _4
    bggb = bgga = bgbr = bgbg = bgbb = bgba = bgar = bgag = bgab = bgaa = bbrr = bbrg = bbrb = bbra = _4
    bbgr = bbgg = bbgb = bbga = bbbr = bbbg = bbbb = bbba = bbar = bbag = bbab = bbaa = barr = barg = _4
    barb = bara = bagr = bagg = bagb = baga = babr = babg = babb = baba = baar = baag = baab = baaa = _4
    arrr = arrg = arrb = arra = argr = argg = argb = arga = arbr = arbg = arbb = arba = arar = arag = _4
    arab = araa = agrr = agrg = agrb = agra = aggr = aggg = aggb = agga = agbr = agbg = agbb = agba = _4
    agar = agag = agab = agaa = abrr = abrg = abrb = abra = abgr = abgg = abgb = abga = abbr = abbg = _4
    abbb = abba = abar = abag = abab = abaa = aarr = aarg = aarb = aara = aagr = aagg = aagb = aaga = _4
    aabr = aabg = aabb = aaba = aaar = aaag = aaab = aaaa = _4
