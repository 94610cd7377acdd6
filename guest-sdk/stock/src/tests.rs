use rowferry_guest::{Trial, json};

use super::Stock;

/// Runs a transform on a table of one column, `c`.
fn column(config: serde_json::Value, ty: &str, values: &[Option<&str>]) -> Result<Vec<Option<String>>, String> {
    let rows: Vec<_> = values.iter().map(std::slice::from_ref).collect();
    let outcome = Trial::new(&[("c", ty)]).config(config).run::<Stock>(&rows).map_err(|error| error.to_string())?;
    Ok(outcome.rows().iter().map(|row| row[0].map(str::to_owned)).collect())
}

fn passing(filter: &str, ty: &str, values: &str) -> String {
    let values: Vec<_> = values.split('|').map(|value| Some(value).filter(|&value| value != "NULL")).collect();
    let kept = column(json!({"filter": filter}), ty, &values);
    kept.map_or_else(
        |error| error,
        |kept| kept.iter().map(|value| value.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|"),
    )
}

#[test]
fn hash_matches_rfc_4231() {
    let config = json!({"hash": {"columns": ["c"], "secret": "Jefe"}});
    let wanted = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";
    assert_eq!(
        column(config, "text", &[Some("what do ya want for nothing?"), None]),
        Ok(vec![Some(wanted.into()), None])
    );
}

#[test]
fn a_number_hashes_as_its_text() {
    let hash = |ty| column(json!({"hash": {"columns": ["c"], "secret": "s"}}), ty, &[Some("42")]).unwrap();
    assert_eq!(hash("int32"), hash("text"));
}

#[test]
fn mask_never_shows_a_whole_value() {
    let config = json!({"mask": {"columns": ["c"], "keep_first": 1, "keep_last": 2}});
    let masked = column(config, "text(9)", &[Some("größer"), Some("abc"), Some(""), None]).unwrap();
    assert_eq!(masked, [Some("g***er".into()), Some("***".into()), Some(String::new()), None]);
}

#[test]
fn filters_compare_by_type() {
    for (filter, ty, values, wanted) in [
        ("c >= 18", "int32", "9|18|100|NULL", "18|100"),
        ("c>1.5 AND c<>3", "int32", "1|2|3", "2"),
        ("c < 10", "numeric", "9.99|10.0|-Infinity|NaN", "9.99|-Infinity"),
        ("c = 0.1", "float32", "0.1|0.2", "0.1"),
        ("\"c\" in ('it''s', 'b')", "text", "it's|B|b", "it's|b"),
        ("c not in (1, 2)", "decimal(3,1)", "1.0|2.5|NULL", "2.5"),
        ("c is null", "text", "a|NULL", "NULL"),
        ("c is not null", "text", "a|NULL", "a"),
        ("c >= '2030-01-01'", "datetime", "2029-12-31 23:59:59|2030-01-01 00:00:00", "2030-01-01 00:00:00"),
        ("c = TRUE", "bool", "true|false", "true"),
    ] {
        assert_eq!(passing(filter, ty, values), wanted, "{filter}");
    }
}

#[test]
fn a_wrong_filter_says_what_is_wrong() {
    for (filter, wanted) in [
        ("c = 1 or c = 2", "expected `and` before `or`"),
        ("c = active", "'text in single quotes' before `active`"),
        ("c = 'x'", "column `c` is int32"),
        ("d = 1", "no column `d`"),
        ("c = 'x", "not closed"),
    ] {
        assert!(passing(filter, "int32", "1").contains(wanted), "{filter}");
    }
}
