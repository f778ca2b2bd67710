class Mirrors: pass
