"""The headings and titles that say what a column, a row or a sheet is. Each pattern matches a whole `heading_key`."""

import re

from transzero_jax.data.tables.names import heading_key

# In the order in which they are trusted.
CLASS_HEADINGS = (
    *("class", "class name", "classname", "classes", "label", "name", "common name", "species", "species name"),
    *("breed", "category", "taxon", "product", "product name", "item", "variety", "english name", "scientific name"),
)
IDENTIFIER = r"(.* )?(id\d?|sku|uuid|guid|isbn|ean|gtin|upc|barcode|tsn|taxid|gbif|itis|ncbi|zip ?code)|(id|sku) .*"
SERIAL = r"|#|index|idx|row|rank|serial|seq|sequence|unnamed \d+|(.* )?(no|nr|num|number|code|key|accession)"
SECOND_NAME = r"(.* )?(names?|synonyms?|latin|scientific|binomial|species|taxon|alias|aka|abbreviation)( .*)?|english"
SOURCE = (
    r"(data |info |image |photo )?(sources?|credits?)|(.* )?(refs?|references?|citations?|authors?|authority"
    r"|urls?|links?|doi|website|observer|recorder|collector|licen[cs]e|(entered|added|checked|recorded) by)"
    r"|(image|photo|picture|file)s?( ?(file|name|path))?"
)
YEAR = r"(.* )?(year|yr|date|described|discovered|published|introduced|since|updated|jahr|année|año|ano)( .*)?"
DESCRIPTION = r"(.* )?(descriptions?|desc|summary|definition|caption|beschreibung|descripción)"
REMARK = r"(.* )?(notes?|remarks?|comments?)"
# What tells apart several rows of one class.
OCCASION = r"sex|gender|(life )?stage|age( class| group)?|site|plot|locality|replicate|rep|specimen|individual|sample"
SUMMARY = (
    r"(grand |sub ?|column |overall )?(totals?|sum|means?|averages?|avg|median|min|minimum|max|maximum|sd|std|stdev"
    r"|std dev|count|overall|summe|gesamt|mittelwert|moyenne)( of .*| all.*)?"
)
TOTALS = ("total", "totals", "grand total", "subtotal", "sub-total", "mean", "average")  # wherever they stand
GENUS, EPITHET = r"(.* )?genus", r"(.* )?(species|epithet)"
TRAIT = r"(trait|attribute|variable|feature|character(istic)?|property|predicate|measure(ment)?)s?( name| type)?"
VALUE = r"(.* )?(value|val|score|state|rating|result)s?"
UNIT = r"(.* )?units?( name)?"
TABLE_SHEET = r"traits?|attributes?|classes|data|species"
ASIDE_SHEET = (
    r"(.* )?(notes?|read ?me|about|info|legend|key|meta ?data|references?|sources?|instructions?|changelog|log"
    r"|dictionary|codebook|glossary)( .*)?"
)


def says(heading: str, *patterns: str) -> bool:
    """Whether `heading` is one of those that any of `patterns` stands for."""
    key = heading_key(heading[:200])
    return any(re.fullmatch(pattern, key) for pattern in patterns)
