"""Masks credentials in a line of text that is stored or displayed."""

import re

MASK = "***"

_KNOWN_FORMAT = re.compile(
    r"""
    (?<![A-Za-z0-9])
    (?: (?: sk|pk|rk|xai|gsk|csk|pplx|nvapi|tvly|hf|r8|fw|npm|pypi|gh[pousr]|github_pat|glpat|xox[a-z]|xapp
          | whsec|dop_v1|shpat|sbp|lsv2|tgp_v1|GOCSPX ) [-_]
      | AKIA|ASIA|LTAI|AIza|ya29\.|SG\.|hvs\.|eyJ )
    (?P<body> [A-Za-z0-9_.+/=-]+ )
    """,
    re.VERBOSE,
)
_LABELLED = re.compile(
    r"""
    (?P<label> (?: key|token|secret|passw(?:or)?d|passphrase|pwd|credentials?|authorization|bearer|basic
                 | 密钥|密码|令牌 ) ["']?
               (?P<separator> \s*[=:：是]\s* | \s+is\s+ | \s+ ) ["'`]? (?:(?:bearer|basic|token)\s+)? )
    (?P<value> (?: (?!["'`,;()<>\[\]{}]) [!-~] )+ )
    """,
    re.VERBOSE | re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)(?:[^\s/]+(?=@)|(?!\d+$)[^\s/@]+$)")
_OTHER_ARGUMENTS = r"(?: \ + [^\s;&|]+ ){0,16}? \ +"
_PASSWORD_ARGUMENT = re.compile(
    rf"""
    (?P<option>
        # USER:PASSWORD. Numeric IDs and variables, as in `docker run -u 1000:1000`, are not credentials.
        (?<!\S) (?: -[A-Za-z]{{0,5}}[uU]\ * | --(?:proxy-)?user[\ =] | --auth[\ =] )
            (?!["']?(?:\d+:\d+(?![^\s"'])|\$\()) (?P<quote>["'])? [\w.@\\+${{}}-]*[:%] (?!//)
      | (?<!\S) --?(?:[a-z]+-)?pass(?:word|wd|phrase)? [\ =] (?!-)
      | \b (?:mysql|mariadb)[\w-]* {_OTHER_ARGUMENTS} -p
      | \b (?: sshpass | mongo\w* | (?:docker|podman|registry|az|oc)\ login ) {_OTHER_ARGUMENTS} -p \ * (?!-)
      | \b (?: redis-cli | valkey-cli ) {_OTHER_ARGUMENTS} -a \ +
      | \b (?: sqlcmd | zip | unzip ) {_OTHER_ARGUMENTS} -P \ *
      | \b ldap[a-z]+ {_OTHER_ARGUMENTS} -w \ *
    )
    (?(quote) (?: (?!(?P=quote)) . )+ | (?: "[^"]*"? | '[^']*'? | [^\s`]+ ) )
    """,
    re.VERBOSE,
)
_COMMIT_HASH = r"(?:[0-9a-f]{64}|[0-9a-f]{40}|[0-9a-f]{7,20})(?![A-Za-z0-9])"
_COMMIT_REFERENCE = re.compile(
    rf"""
    \b (?: commit(?:s|ted)? | revert(?:s|ed|ing)? | cherry[-\ ]?pick | check\ ?out | rebase | bisect
         | revision | rev | sha-?1? | git\ [a-z-]+ )
    (?: [\s:=/,.`'"\#]+ (?: {_COMMIT_HASH} | (?: --?[\w-]+ | to|and|from|onto|hash|id|good|bad ) \b ) ){{1,8}}
    """,
    re.VERBOSE | re.IGNORECASE,
)
_PRIVATE_KEY = re.compile(r"(?<=PRIVATE KEY-----).+")
_LONG_TOKEN = re.compile(r"[A-Za-z0-9_.+/=-]{16,}")
_ALPHANUMERIC_RUN = re.compile(r"[A-Za-z0-9]{16,}")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+")
_HEXADECIMAL = re.compile(r"[0-9a-f]*[a-f][0-9a-f]*", re.IGNORECASE)
# Random text changes between digits and cases about every 2 characters, and an identifier every 5.
_MAX_RANDOM_WORD_LENGTH = 3.2


def mask_secrets(text: str, *, is_truncated: bool = False) -> str:
    """Replace each credential with `MASK`. If `is_truncated`, `text` may end with the start of one."""

    def is_incomplete(match: re.Match[str]) -> bool:
        return is_truncated and match.end() == len(match.string)

    def mask_known_format(match: re.Match[str]) -> str:
        body = match["body"]
        is_secret = len(body) >= 20 or (len(body) >= 8 and not re.fullmatch(r"[a-z_./-]+", body))
        return MASK if is_secret or is_incomplete(match) else match[0]

    def mask_labelled(match: re.Match[str]) -> str:
        value, separator = match["value"], match["separator"]
        has_digit = any(map(str.isdigit, value))
        if separator.isspace():
            is_secret = len(value) >= 12 and (has_digit or _is_random(value))
        elif separator == "=":
            is_secret = len(value) >= 6 or is_incomplete(match)
        else:
            is_secret = (has_digit and len(value) >= 6) or len(value) >= 16 or is_incomplete(match)
        return match["label"] + MASK if is_secret else match[0]

    text = _PRIVATE_KEY.sub(MASK, text)
    text = _URL_PASSWORD.sub(rf"\1{MASK}", text)
    text = _PASSWORD_ARGUMENT.sub(rf"\g<option>{MASK}", text)
    text = _KNOWN_FORMAT.sub(mask_known_format, text)
    text = _LABELLED.sub(mask_labelled, text)
    commit_hashes = set(re.findall(_COMMIT_HASH, " ".join(_COMMIT_REFERENCE.findall(text))))
    return _LONG_TOKEN.sub(
        lambda match: MASK if _is_random_token(match[0], commit_hashes) else match[0], text
    )


def _is_random_token(token: str, commit_hashes: set[str]) -> bool:
    for commit_hash in sorted(commit_hashes, key=len, reverse=True):
        token = token.replace(commit_hash, ".")
    # The symbols of base64 split a key into short runs. A path has slashes too, but has dots or words.
    is_base64 = len(token) >= 32 and "." not in token and _is_random(token) and token != token.lower()
    return is_base64 or any(map(_is_random, _ALPHANUMERIC_RUN.findall(token)))


def _is_random(token: str) -> bool:
    words = _WORD.findall(token)
    has_short_words = sum(map(len, words)) < len(words) * _MAX_RANDOM_WORD_LENGTH
    return has_short_words or _HEXADECIMAL.fullmatch(token) is not None
