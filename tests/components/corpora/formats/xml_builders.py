"""Builds TMX and XLIFF documents for tests."""


def format_tmx_unit(*variants):
    variant_elements = "".join(
        f"<tuv {language}><seg>{text}</seg></tuv>" for language, text in variants
    )
    return f"<tu><prop>note</prop>{variant_elements}</tu>"


def format_en_fr_unit(english, french):
    return format_tmx_unit(('xml:lang="en"', english), ('xml:lang="fr"', french))


def format_tmx(units, prolog=""):
    return f'{prolog}<tmx version="1.4"><header/><body>{units}</body></tmx>'


def format_xliff(units, languages='source-language="en-US" target-language="fr"'):
    namespace = 'xmlns="urn:oasis:names:tc:xliff:document:1.2"'
    return f"<xliff {namespace}><file {languages}><body>{units}</body></file></xliff>"


def format_trans_unit(source, target, state="translated"):
    sides = f'<source>{source}</source><target state="{state}">{target}</target>'
    return f"<trans-unit>{sides}</trans-unit>"
