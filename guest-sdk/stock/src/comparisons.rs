//! Reading a filter: `age >= 18 and country in ('de', 'fr') and deleted_at is null`.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::iter::Peekable;
use std::vec::IntoIter;

use rowferry_guest::Result;

#[derive(Debug, PartialEq)]
pub struct Comparison {
    pub column: String,
    pub test: Test,
}

#[derive(Debug, PartialEq)]
pub enum Test {
    IsNull(bool),
    /// The value stands in one of these orders to any of the constants or, with `all`, to each.
    Order {
        orders: &'static [Ordering],
        constants: Vec<String>,
        all: bool,
    },
}

#[derive(Debug, PartialEq)]
enum Token {
    Word(String),
    /// In double quotes or backticks.
    Name(String),
    Text(String),
    Symbol(String),
}

fn tokens(text: &str) -> Result<Vec<Token>> {
    let (mut tokens, mut chars) = (Vec::new(), text.chars().peekable());
    while let Some(first) = chars.next() {
        let mut run = |belongs: fn(char) -> bool| {
            [first].into_iter().chain(std::iter::from_fn(|| chars.next_if(|&c| belongs(c)))).collect()
        };
        tokens.push(match first {
            _ if first.is_whitespace() => continue,
            '(' | ')' | ',' => Token::Symbol(first.into()),
            '<' | '>' | '=' | '!' => Token::Symbol(run(|c| "<>=".contains(c))),
            '\'' | '"' | '`' => {
                let mut quoted = String::new();
                loop {
                    match chars.next().ok_or(format!("a {first} is not closed"))? {
                        c if c == first && chars.next_if_eq(&first).is_none() => break,
                        c => quoted.push(c),
                    }
                }
                if first == '\'' { Token::Text(quoted) } else { Token::Name(quoted) }
            }
            _ => Token::Word(run(|c| !c.is_whitespace() && !"()<>=!,'\"`".contains(c))),
        });
    }
    Ok(tokens)
}

struct Parser(Peekable<IntoIter<Token>>);

pub fn parse(text: &str) -> Result<Vec<Comparison>> {
    let mut parser = Parser(tokens(text)?.into_iter().peekable());
    let mut comparisons = vec![parser.comparison()?];
    while parser.0.peek().is_some() {
        parser.expect("and")?;
        comparisons.push(parser.comparison()?);
    }
    Ok(comparisons)
}

impl Parser {
    fn accept(&mut self, wanted: &str) -> bool {
        self.0
            .next_if(
                |token| matches!(token, Token::Word(word) | Token::Symbol(word) if word.eq_ignore_ascii_case(wanted)),
            )
            .is_some()
    }

    fn expect(&mut self, wanted: &str) -> Result {
        if self.accept(wanted) { Ok(()) } else { Err(self.wanted(&format!("`{wanted}`"))) }
    }

    fn wanted(&mut self, what: &str) -> Box<dyn std::error::Error> {
        match self.0.peek() {
            Some(Token::Word(found) | Token::Name(found) | Token::Text(found) | Token::Symbol(found)) => {
                format!("expected {what} before `{found}`")
            }
            None => format!("expected {what} at the end"),
        }
        .into()
    }

    fn comparison(&mut self) -> Result<Comparison> {
        let Some(Token::Word(column) | Token::Name(column)) =
            self.0.next_if(|token| matches!(token, Token::Word(_) | Token::Name(_)))
        else {
            return Err(self.wanted("a column"));
        };
        if self.accept("is") {
            let test = Test::IsNull(!self.accept("not"));
            return self.expect("null").map(|()| Comparison { column, test });
        }
        let negated = self.accept("not");
        if self.accept("in") {
            self.expect("(")?;
            let mut constants = vec![self.constant()?];
            while self.accept(",") {
                constants.push(self.constant()?);
            }
            let test =
                Test::Order { orders: if negated { &[Less, Greater] } else { &[Equal] }, constants, all: negated };
            return self.expect(")").map(|()| Comparison { column, test });
        }
        let operators: [(&str, &'static [Ordering]); 8] = [
            ("=", &[Equal]),
            ("==", &[Equal]),
            ("!=", &[Less, Greater]),
            ("<>", &[Less, Greater]),
            ("<", &[Less]),
            ("<=", &[Less, Equal]),
            (">", &[Greater]),
            (">=", &[Greater, Equal]),
        ];
        match operators.into_iter().find(|(symbol, _)| !negated && self.accept(symbol)) {
            Some((_, orders)) => {
                Ok(Comparison { column, test: Test::Order { orders, constants: vec![self.constant()?], all: true } })
            }
            None => Err(self.wanted("=, !=, <, <=, >, >=, `in` or `is`")),
        }
    }

    fn constant(&mut self) -> Result<String> {
        let is_plain =
            |word: &str| word.parse::<f64>().is_ok() || ["true", "false"].contains(&word.to_ascii_lowercase().as_str());
        match self
            .0
            .next_if(|token| matches!(token, Token::Text(_)) || matches!(token, Token::Word(word) if is_plain(word)))
        {
            Some(Token::Text(constant) | Token::Word(constant)) => Ok(constant),
            _ => Err(self.wanted("a number, true, false or 'text in single quotes'")),
        }
    }
}
