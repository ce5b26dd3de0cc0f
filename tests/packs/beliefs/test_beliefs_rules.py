"""The rules of the beliefs pack, on sentences that a model wrote and labelled."""

import json

import pytest

from activegraph_cli.packs.beliefs.rules import compare

CONTRADICTS = """
I like coffee | I don't like coffee
I don\u2019t eat meat | I eat beef
I smoke | I no longer smoke
I have a car | I have no car
I drink coffee | I stopped drinking coffee
Ich mag Tee | Ich mag keinen Tee
我喜欢喝茶 | 我不喜欢喝茶
Nobody signed the contract | Ann signed the contract
The tests passed | The tests did not pass
I take my tea with sugar | I take my tea without sugar
The door is open | The door is closed
The plan is legal | The plan is illegal
I love jazz | I hate jazz
The light is on | The light is off
Sales increased last year | Sales decreased last year
The feature is enabled | The feature is disabled
I am 30 years old | I am 31 years old
I am 30 | I am 45 years old
I have two children | I have three kids
The team has 5 members | The team has twelve members
There are 12 people in the room | There are 30 people in the room
A week has 7 days | A week has 9 days
The bridge is 2 km long | The bridge is 500 meters long
The parcel weighs 5 kg | The parcel weighs 5 pounds
It is 30°C outside | It is 30°F outside
The temperature is -5 degrees | The temperature is 5 degrees
The ticket costs $1,200 | The ticket costs 300 dollars
The price is $20 | It costs $50
Revenue was 2.5 million euros | Revenue was €900k
The flight takes an hour | The flight takes 200 minutes
The room holds more than 100 people | The room holds fewer than 50 people
The queue has at most 10 jobs | The queue has 11 jobs
Water boils at 100 degrees Celsius | Water boils at 50 degrees Celsius
The server has 16 GB of memory | The server has 64GB of memory
Room 12 has 4 chairs | Room 12 has 6 chairs
I run twice a week | I run five times a week
Unemployment is 5% | Unemployment is 9 percent
All birds can fly | No birds can fly
All birds fly | Some birds do not fly
All the tests passed | Not all the tests passed
Some students passed | None of the students passed
Everyone likes the plan | Nobody likes the plan
Every server is online | Some servers are offline
All swans are white | Some swans are black
I always eat breakfast | I never eat breakfast
I sometimes drink wine | I never drink wine
Visitors must wear a badge | Visitors must not wear a badge
Visitors must wear a badge | Visitors don't have to wear a badge
You may park here | You must not park here
Ann can swim | Ann cannot swim
Guests are allowed to smoke | Guests are forbidden to smoke
Smoking is allowed | Smoking is prohibited
It is possible to cancel the order | It is impossible to cancel the order
A password is required | A password is optional
The meeting is on Monday | The meeting is on Tuesday
The meeting is at 3pm | The meeting is at 16:00
The shop opens at 9 am | The shop opens at 10 am
The train leaves at 7 | The train leaves at 9
Ann was born in 1990 | Ann was born in 1985
My birthday is on March 3rd | My birthday is on 5 March
The deadline is 2027-01-05 | The deadline is 2027-02-05
The war ended in 1945 | The war ended in 1918
The shop is open on Sunday | The shop is closed on Sunday
It rained yesterday | It did not rain yesterday
I live in Paris | I live in New York
i live in paris | Actually, I now live in london
My name is Ann | My name is Beth
The capital of Australia is Sydney | The capital of Australia is Canberra
Sydney is the capital of Australia | Canberra is the capital of Australia
Sydney is the capital of Australia | The capital of Australia is Canberra
My favourite food is pizza | My favorite food is sushi
The car is red | The car is blue
Ann works at Initech | Ann works for Globex
Ann is married | Ann is single
The office is in Oslo | The office is in Bergen
A whale is a mammal | A whale is a fish
My email is a@example.org | My email is b@example.org
Ann is 25 years old | Ann is 52
The fair takes place in June | The fair takes place in October
The firm was founded in 1998 | The firm was founded in 2004
Ann has blue eyes | Ann has brown eyes
The server is running | The server is down
We use SQLite as our main database | We use MySQL as our main database
I prefer tea to coffee | I prefer coffee to tea
Ann is taller than Bob | Bob is taller than Ann
Ann is older than Bob | Ann is younger than Bob
"""
REINFORCES = """
I like coffee | I really love coffee!
I have a dog | I have a brown dog
The bridge is 2 km long | The bridge is 2,000 metres long
The parcel weighs 1 kg | The parcel weighs 2.2 pounds
It is 100°C | It is 212 degrees Fahrenheit
The room holds more than 100 people | The room holds 150 people
The trip takes about 60 minutes | The trip takes 65 minutes
I have twenty-five books | I have 25 books
The meeting is at 3pm | The meeting is at 15:00
The door is not open | The door is closed
All birds fly | Some birds fly
我喜欢喝茶 | 我喜欢喝茶。
"""
UNRELATED = """
I like tea | I like coffee
I like tea | I don't like coffee
I don't like green tea | I like tea
I like tea | Ann does not like tea
My sister is a doctor | I am not a doctor
My sister likes tea | I don't like tea
My sister likes tea | I like tea
Ann loves Bob | Bob does not love Ann
Ann pays Bob | Bob pays Ann
I have 2 cats | I have 3 dogs
Ann is 30 years old | Bob is 40 years old
Room 12 is free | Room 13 is free
Room 12 is free | Room 13 is not free
The table is 2 m long | The table is 1 m wide
The ticket costs 100 dollars | The ticket costs 90 euros
I do not have 3 cats | I have 2 cats
Some birds fly | Some birds do not fly
Not all birds fly | Some birds fly
Some cars are red | Some cars are blue
I sometimes walk to work | I sometimes do not walk to work
It may rain | It may not rain
It might rain | It does not rain
You may leave | You don't have to leave
The shop is open on Monday | The shop is closed on Sunday
The shop is open on Monday | The shop is open on Tuesday
It rained on Monday | It did not rain on Tuesday
I swim on Mondays | I swim on Fridays
I visited Rome in 2019 | I visited Rome in 2022
The town had 500 people in 1900 | The town had 9000 people in 2000
I used to live in Paris | I live in London
I was a student | I am not a student
I was born in Paris | I live in London
I speak French | I speak German
Ann is a doctor | Ann is a mother
Ann is French | Ann is Catholic
The car is red | The car is fast
The big dog barks | The small dog barks
I have a big dog | I have a small dog
A man is sitting | A man is running
I am allergic to peanuts | I am allergic to Penicillin
I work with Ann | I work with Bob
I live in Paris | I live in a flat
I live in Paris | I live with Ann
The server was down yesterday | The server is up today
I own a car | I own a boat
"""
CASES = [
    (relation, *line.split(" | "))
    for relation, text in (("contradicts", CONTRADICTS), ("reinforces", REINFORCES), ("unrelated", UNRELATED))
    for line in text.strip().splitlines()
]


def test_the_rules_agree_with_each_label_in_both_directions():
    found = [(wanted, a, b, compare(a, b), compare(b, a)) for wanted, a, b in CASES]
    assert [case for case in found if {case[3].relation, case[4].relation} != {case[0]}] == []


@pytest.mark.parametrize("text", ["", "not", "?!", "9" * 400, "between", "5 to", "at 99:99", "no " * 999, "\0 \ud800"])
def test_any_text_can_be_compared(text):
    for other in (text, "I have 2 cats", "There is no cat", "2 cats"):
        assert compare(text, other).relation == compare(other, text).relation


def test_judge_needs_no_store_answers_each_line_at_once_and_names_a_bad_one(ag):
    process = ag.spawn("beliefs", "judge")
    for b, relation in (("It is not red", "contradicts"), ("It's red.", "reinforces"), ("Tea is hot", "unrelated")):
        process.stdin.write(json.dumps({"a": "It is red", "b": b}).encode() + b"\n")
        process.stdin.flush()
        assert json.loads(process.stdout.readline()) == {"relation": relation}
    _, errors = process.communicate(b'\n{"a":"alone"}\n')
    assert process.returncode == 2
    assert b"line 5" in errors
    assert not ag.store.exists()
